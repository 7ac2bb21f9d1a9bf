"""The model context: what is sent, what gives way, and what is brought back."""
