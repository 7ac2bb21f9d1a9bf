"""The append-only log: its bytes and chain, and how a conversation is read and written."""
