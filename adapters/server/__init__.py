"""The HTTP API and the page. The server parses, calls the public API, and returns."""

from turnlog.adapters.server.app import create_app
from turnlog.adapters.server.limits import Limits
from turnlog.adapters.server.tokens import revoke_tokens, user_token

__all__ = ["Limits", "create_app", "revoke_tokens", "user_token"]
