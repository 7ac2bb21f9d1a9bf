"""The gateway's routes. The server that includes them checks tokens and limits sizes."""

from collections.abc import Callable
from contextlib import suppress

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from turnlog.adapters.gateway import crossing
from turnlog.adapters.gateway.proxy import ProxyResponse
from turnlog.engine.model.errors import TurnlogError
from turnlog.log import Log


def gateway_router(
    log: Log, user_of: Callable[[Request], str | None], *, use_policy: bool
) -> APIRouter:
    """`user_of` gives the user of a user's token, and None for the operator's."""
    router, recorder = (
        APIRouter(prefix="/v1", tags=["gateway"]),
        log.recorder(use_policy=use_policy),
    )

    @router.post("/chat/completions")
    async def chat_completions(request: Request) -> Response:
        """OpenAI's Chat Completions, passed to the provider and recorded."""
        user, body = user_of(request), await request.body()
        try:
            recorded = await to_thread.run_sync(
                recorder.begin, body, _conversation_id(request), user
            )
        except TurnlogError as error:
            return crossing.error_response(error)
        return ProxyResponse(recorder.model, recorded, request.headers)

    @router.get("/models")
    async def models(request: Request) -> Response:
        """The provider's list of models."""
        try:
            endpoint = recorder.model.endpoint
            headers = crossing.headers_for_provider(endpoint, request.headers)
            async with endpoint.open("/models", None, headers) as response:
                body = await crossing.whole_body(endpoint, response)
        except TurnlogError as error:
            return crossing.error_response(error)
        return Response(body, response.status_code, crossing.headers_for_client(endpoint, response))

    return router


def _conversation_id(request: Request) -> str | None:
    id = request.headers.get("x-conversation-id", "")
    with suppress(UnicodeError):  # Starlette reads headers as Latin-1, and clients write UTF-8
        id = id.encode("latin-1").decode()
    return id or None
