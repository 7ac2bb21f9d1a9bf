"""Ready-made parts to plug into a turn."""
