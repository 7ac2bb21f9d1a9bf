"""The gateway of a server, under `/v1`. The server checks tokens and limits sizes first.

It does its own routing, since a router and its dependencies cost a tenth of a call.
"""

from starlette.requests import Request
from starlette.responses import Response

from turnlog.adapters.gateway.calls import (
    Call,
    answer_call,
    asks_for_websocket,
    no_websocket,
    read_headers,
    refusal,
)
from turnlog.adapters.gateway.upstream import servers_upstream
from turnlog.adapters.recorder.caller import Access
from turnlog.adapters.wire.anthropic_messages.sent import ANTHROPIC_MESSAGES
from turnlog.adapters.wire.chat_completions.sent import CHAT_COMPLETIONS
from turnlog.adapters.wire.formats import WIRES
from turnlog.adapters.wire.sent import Wire
from turnlog.engine.model.errors import NotOwner, TurnlogError
from turnlog.log import Log

PREFIX = "/v1"
_RECORDED = {PREFIX + wire.path.removeprefix(PREFIX): wire for wire in WIRES}


class ServedGateway:
    def __init__(self, log: Log, use_policy: bool) -> None:
        self._recorder = log.recorder(use_policy=use_policy)

    async def answer(self, request: Request, path: str, user: str | None) -> Response:
        """`user` is that of a user's token, and None for the operator's."""
        if asks_for_websocket(request):
            return no_websocket()
        wire = _RECORDED.get(path.rstrip("/")) if request.method == "POST" else None
        try:
            if not (wire or user is None or (request.method, path) == ("GET", f"{PREFIX}/models")):
                raise NotOwner("only the operator may call the provider's other routes")
            wire = wire or _wire_beside(request, path)
            upstream = servers_upstream(self._recorder.model, wire, is_operator=user is None)
            # Anthropic's base URL stops short of the version, and the others' take it in.
            path = path if wire.path.startswith(PREFIX) else path.removeprefix(PREFIX)
            query, body = request.scope["query_string"].decode("latin-1"), await request.body()
            call = Call(request.method, path, query, read_headers(request), body)
            access = Access(user, is_users_token=user is not None)
            return await answer_call(call, upstream, self._recorder, access)
        except TurnlogError as error:
            return refusal(error)


def _wire_beside(request: Request, path: str) -> Wire:
    """A format of the provider that an unrecorded call is for."""
    is_anthropics = "anthropic-version" in request.headers or path.startswith("/v1/messages/")
    return ANTHROPIC_MESSAGES if is_anthropics else CHAT_COMPLETIONS
