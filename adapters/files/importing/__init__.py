"""Bringing transcripts and raw events into a store, adding only what is new."""
