"""Choosing what stays in the context when history leaves it."""
