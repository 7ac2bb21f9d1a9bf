"""A support conversation with recorded replies, played through the real turn code."""
