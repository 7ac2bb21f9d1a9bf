"""Reaching a model: names, addresses, keys and HTTP."""
