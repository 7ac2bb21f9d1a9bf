"""Text as terms, for search and recall alike."""
