"""What a caller hands us as messages: ours or any provider's, as dicts or as an SDK's objects."""
