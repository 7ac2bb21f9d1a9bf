"""One call to the gateway, from its request to the response that will answer it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response

from turnlog.adapters.gateway.answer import RecordedAnswer
from turnlog.adapters.gateway.unrecorded import UnrecordedAnswer
from turnlog.adapters.gateway.upstream import Upstream
from turnlog.adapters.recorder.caller import Access
from turnlog.adapters.recorder.errors import as_response
from turnlog.adapters.recorder.recorder import Recorder
from turnlog.adapters.wire.formats import wire_at
from turnlog.engine.model.errors import InvalidInput, TurnlogError


class Call(NamedTuple):
    """`path` is the provider's, from the endpoint's address on."""

    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes


async def answer_call(
    call: Call, upstream: Upstream, recorder: Recorder, access: Access
) -> Response:
    """Raises `TurnlogError`."""
    if {".", ".."} & set(call.path.split("/")):
        raise InvalidInput("the path must not leave the provider's address")
    headers = upstream.headers_for_provider(call.headers)
    target = quote(call.path, safe="/:@") + (f"?{call.query}" if call.query else "")
    wire = wire_at(call.path) if call.method == "POST" else None
    if wire is None:
        return UnrecordedAnswer(upstream, call.method, target, headers, call.body)
    recorded = await to_thread.run_sync(
        recorder.begin, wire, call.body, call.headers, access, upstream.destination
    )
    return RecordedAnswer(upstream, target, headers, recorded)


def refusal(error: TurnlogError) -> Response:
    status, headers, body = as_response(error)
    return Response(body, status, headers)


def asks_for_websocket(request: Request) -> bool:
    return request.headers.get("upgrade", "").lower() == "websocket"


def no_websocket() -> Response:
    """Codex falls back to HTTP at once on this status, and after several tries on any other."""
    _, headers, body = as_response(InvalidInput("a WebSocket cannot be recorded; use HTTP"))
    return Response(body, 426, headers)


def read_headers(request: Request) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in request.headers.items():
        with suppress(UnicodeError):  # Starlette reads headers as Latin-1, and clients write UTF-8
            value = value.encode("latin-1").decode()
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers
