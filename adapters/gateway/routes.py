"""The gateway's routes. The server that includes them checks tokens and limits sizes."""

from collections.abc import Callable
from contextlib import suppress

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from turnlog.adapters.gateway import wire
from turnlog.adapters.gateway.passage import Passage
from turnlog.api.log import Log
from turnlog.api.relay import Relay
from turnlog.engine.errors import TurnlogError


def gateway_router(
    log: Log, user_of: Callable[[Request], str | None], *, use_policy: bool
) -> APIRouter:
    """`user_of` gives the user of a user's token, and None for the operator's."""
    router, relay = APIRouter(prefix="/v1", tags=["gateway"]), Relay(log, use_policy)

    @router.post("/chat/completions")
    async def chat_completions(request: Request) -> Response:
        """OpenAI's Chat Completions, passed to the provider and recorded."""
        user, body = user_of(request), await request.body()
        try:
            relayed = await to_thread.run_sync(relay.begin, body, _conversation_id(request), user)
        except TurnlogError as error:
            return wire.error_response(error)
        return Passage(relay.model, relayed, request.headers)

    @router.get("/models")
    async def models(request: Request) -> Response:
        """The provider's list of models."""
        try:
            endpoint = relay.model.endpoint
            headers = wire.headers_for_provider(endpoint, request.headers)
            async with endpoint.open("/models", None, headers) as response:
                body = await wire.whole_body(endpoint, response)
        except TurnlogError as error:
            return wire.error_response(error)
        return Response(body, response.status_code, wire.headers_for_client(endpoint, response))

    return router


def _conversation_id(request: Request) -> str | None:
    id = request.headers.get("x-conversation-id", "")
    with suppress(UnicodeError):  # Starlette reads headers as Latin-1, and clients write UTF-8
        id = id.encode("latin-1").decode()
    return id or None
