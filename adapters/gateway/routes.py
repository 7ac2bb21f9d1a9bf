"""The gateway's routes. The server that includes them checks tokens and limits sizes."""

from collections.abc import Callable

from fastapi import APIRouter, Request, Response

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
from turnlog.adapters.wire.responses.sent import RESPONSES
from turnlog.adapters.wire.sent import Wire
from turnlog.engine.model.errors import NotOwner, TurnlogError
from turnlog.log import Log

_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


def gateway_router(
    log: Log, user_of: Callable[[Request], str | None], *, use_policy: bool
) -> APIRouter:
    """`user_of` gives the user of a user's token, and None for the operator's."""
    router = APIRouter(prefix="/v1", tags=["gateway"])
    recorder = log.recorder(use_policy=use_policy)

    async def pass_on(request: Request, wire: Wire, path: str) -> Response:
        user = user_of(request)
        try:
            upstream = servers_upstream(recorder.model, wire, is_operator=user is None)
            access = Access(user, is_users_token=user is not None)
            query, body = request.scope["query_string"].decode("latin-1"), await request.body()
            call = Call(request.method, path, query, read_headers(request), body)
            return await answer_call(call, upstream, recorder, access)
        except TurnlogError as error:
            return refusal(error)

    async def pass_unrecorded(request: Request, path: str) -> Response:
        if "anthropic-version" in request.headers or path.startswith("/messages/"):
            return await pass_on(request, ANTHROPIC_MESSAGES, f"/v1{path}")
        return await pass_on(request, CHAT_COMPLETIONS, path)

    @router.post("/chat/completions")
    async def chat_completions(request: Request) -> Response:
        """OpenAI's Chat Completions, passed to the provider and recorded."""
        return await pass_on(request, CHAT_COMPLETIONS, CHAT_COMPLETIONS.path)

    @router.post("/responses")
    async def responses(request: Request) -> Response:
        """OpenAI's Responses, passed to the provider and recorded."""
        return await pass_on(request, RESPONSES, RESPONSES.path)

    @router.post("/messages")
    async def anthropic_messages(request: Request) -> Response:
        """Anthropic's Messages, passed to the provider and recorded."""
        return await pass_on(request, ANTHROPIC_MESSAGES, ANTHROPIC_MESSAGES.path)

    @router.get("/models")
    async def models(request: Request) -> Response:
        """The provider's list of models."""
        return await pass_unrecorded(request, "/models")

    @router.api_route("/{path:path}", methods=_METHODS, include_in_schema=False)
    async def any_other(request: Request, path: str) -> Response:
        if asks_for_websocket(request):
            return no_websocket()
        if user_of(request) is not None:
            return refusal(NotOwner("only the operator may call the provider's other routes"))
        return await pass_unrecorded(request, f"/{path}")

    return router
