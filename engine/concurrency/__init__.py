"""Threads, event loops and forks. Nothing here knows of conversations."""
