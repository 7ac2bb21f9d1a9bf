"""The command that serves the HTTP API and the page."""
