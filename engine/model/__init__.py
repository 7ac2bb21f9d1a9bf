"""What a conversation is made of: events, parts, the policy and the state. Data only."""

import lazy_loader

# `turnlog.events` is looked up here, perhaps before anything has imported it.
__getattr__, _, _ = lazy_loader.attach(__name__, ["events"])
