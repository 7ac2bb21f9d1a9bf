"""The full-text index, and the search and recall that share it."""
