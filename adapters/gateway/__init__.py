"""The gateway: Chat Completions, passed to the provider and recorded on the way."""
