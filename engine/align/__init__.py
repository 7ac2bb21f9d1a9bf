"""Bringing the log in line with a transcript that a client holds."""
