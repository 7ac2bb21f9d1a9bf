"""What crosses the gateway: some headers, bodies without the provider's key, and our errors."""

import re
from collections.abc import AsyncIterator, Mapping
from typing import Any

import httpx2
from fastapi.responses import JSONResponse

from turnlog.adapters.providers.endpoint import MOST_STREAM_BYTES, Endpoint
from turnlog.adapters.recorder.recorder import NotCompatible
from turnlog.engine.model import errors
from turnlog.engine.model.failures import ProviderError

# Named one by one, so that no token or cookie can cross under a name that we did not think of.
_TO_PROVIDER = re.compile(
    r"accept|openai-beta|anthropic-beta|idempotency-key|x-client-request-id|http-referer|x-title"
    r"|traceparent|tracestate"
)
_TO_CLIENT = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id|x-ratelimit-.*"
    r"|openai-(model|version|processing-ms)"
)
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_SHORTEST_REAL_KEY = 8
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


def headers_for_provider(endpoint: Endpoint, given: Mapping[str, str]) -> dict[str, str]:
    passed = {n: v for n, v in given.items() if _TO_PROVIDER.fullmatch(n) and v.isascii()}
    return {**passed, **endpoint.bearer}


def headers_for_client(endpoint: Endpoint, response: httpx2.Response) -> dict[str, str]:
    return {
        name: endpoint.redacted(value) if _is_secret(endpoint, response) else value
        for name, value in response.headers.items()
        if _TO_CLIENT.fullmatch(name) and value.isascii()
    }


def is_stream(response: httpx2.Response) -> bool:
    kind = response.headers.get("content-type", "")
    return response.is_success and "text/event-stream" in kind.lower()


async def whole_body(endpoint: Endpoint, response: httpx2.Response) -> bytes:
    body = b"".join([chunk async for chunk in _chunks(endpoint, response)])
    return _without_key(endpoint, response, body)


async def stream_events(endpoint: Endpoint, response: httpx2.Response) -> AsyncIterator[bytes]:
    """Whole server-sent events, so that a key cannot slip through in two halves."""
    pending = bytearray()
    async for chunk in _chunks(endpoint, response):
        searched = max(len(pending) - 3, 0)
        pending += chunk
        while end := _EVENT_END.search(pending, searched):
            event, searched = bytes(pending[: end.end()]), 0
            del pending[: len(event)]
            yield _without_key(endpoint, response, event)
    if pending:
        yield _without_key(endpoint, response, bytes(pending))


async def _chunks(endpoint: Endpoint, response: httpx2.Response) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > MOST_STREAM_BYTES:
            raise ProviderError(f"the response from {endpoint.provider} does not end")
        yield chunk


def _without_key(endpoint: Endpoint, response: httpx2.Response, data: bytes) -> bytes:
    if not _is_secret(endpoint, response):
        return data
    return endpoint.redacted(data.decode("latin-1")).encode("latin-1")


def _is_secret(endpoint: Endpoint, response: httpx2.Response) -> bool:
    """A placeholder for a key, such as `ollama`, is a word that a reply may use."""
    return not (response.is_success and 0 < len(endpoint.key) < _SHORTEST_REAL_KEY)


def describe(error: errors.TurnlogError) -> tuple[int, dict[str, Any]]:
    """One of our own errors, as a status and the body that OpenAI's clients understand."""
    status, code = next((status, code) for kind, status, code in _ERRORS if isinstance(error, kind))
    kind = "invalid_request_error" if status < 500 else "server_error"
    return status, {"error": {"message": str(error), "type": kind, "param": None, "code": code}}


def error_response(error: errors.TurnlogError) -> JSONResponse:
    status, body = describe(error)
    return JSONResponse(body, status, {"x-should-retry": "false"} if status == 501 else None)
