"""The gateway: calls to a provider, passed on and recorded on the way."""
