"""Recording the calls of a client that builds its own requests."""
