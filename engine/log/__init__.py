"""The append-only log: bytes and chain, state, reading, writing, verifying and erasing."""
