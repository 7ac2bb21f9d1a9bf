"""One rule of the context to a file. `layout` applies them in order."""
