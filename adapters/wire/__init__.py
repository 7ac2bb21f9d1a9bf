"""The formats of providers' requests and replies. Nothing here does I/O."""
