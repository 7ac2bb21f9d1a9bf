"""Purging: erasing text for good, with all that was derived from it, and leaving the chain whole.

`choice` finds what is to go, `trail` follows what derives from it, `erasure` turns that into new
rows, and `run` commits them.
"""
