"""Everything that touches the outside: stores, models, files, the CLI and the server."""
