"""Other tools' files, and our own. A format's module knows its shapes, and nothing of the store."""
