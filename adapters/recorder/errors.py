"""Our own errors, as a provider would tell of them."""

from typing import Any

import orjson

from turnlog.engine.model import errors
from turnlog.engine.model.failures import ProviderError


class NotCompatible(errors.TurnlogError):
    """No provider is set that speaks a call's format."""


_ERRORS: list[tuple[type[errors.TurnlogError], int, str]] = [
    (errors.LimitExceeded, 413, "request_too_large"),
    (errors.InvalidInput, 400, "invalid_request"),
    (errors.OverBudget, 400, "context_length_exceeded"),
    (errors.NotOwner, 403, "not_owner"),
    (errors.Conflict, 409, "conflict"),
    (errors.ConversationClosed, 409, "conversation_closed"),
    (errors.NoModel, 501, "no_model"),
    (NotCompatible, 501, "provider_not_compatible"),
    (ProviderError, 502, "provider_unreachable"),
    (errors.TurnlogError, 500, "store_error"),
]


def describe(error: errors.TurnlogError) -> tuple[int, dict[str, Any]]:
    """A status, and the fields of the error."""
    status, code = next((status, code) for kind, status, code in _ERRORS if isinstance(error, kind))
    kind = "invalid_request_error" if status < 500 else "server_error"
    return status, {"message": str(error), "type": kind, "param": None, "code": code}


def as_response(error: errors.TurnlogError) -> tuple[int, dict[str, str], bytes]:
    """A status, headers and a body that both OpenAI's clients and Anthropic's understand."""
    status, fields = describe(error)
    headers = {"content-type": "application/json"}
    if status == 501:
        headers["x-should-retry"] = "false"
    return status, headers, orjson.dumps({"type": "error", "error": fields})
