"""Sending a recorded request, and passing its response to the client while recording it.

The reply commits before the client sees its end, so the client's next call always finds it.
"""

from collections.abc import Mapping
from contextlib import suppress

import anyio
import httpx2
import orjson
from fastapi import Response
from starlette.types import Receive, Scope, Send

from turnlog.adapters.gateway import crossing
from turnlog.adapters.gateway.answer import ProviderResponse
from turnlog.adapters.providers.models import ChatModel
from turnlog.adapters.recorder.call import RecordedCall
from turnlog.engine.model.errors import TurnlogError
from turnlog.engine.model.failures import ProviderError

_SECONDS_FOR_USAGE = 5
_SECONDS_TO_CLOSE_WELL = 0.05


class ProxyResponse(Response):
    def __init__(
        self, model: ChatModel, recorded: RecordedCall, headers: Mapping[str, str]
    ) -> None:
        super().__init__()
        self._endpoint, self._recorded, self._answer = (
            model.endpoint,
            recorded,
            ProviderResponse(model),
        )
        self._to_provider = crossing.headers_for_provider(model.endpoint, headers)
        self._to_client: dict[str, str] = {}
        self._held = bytearray()
        self._has_begun = False
        self._client_left = True
        self._failure: TurnlogError | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_disconnect, receive, tasks.cancel_scope)
                with suppress(OSError):  # how some servers tell of a disconnect
                    await self._pass(send)
                    self._client_left = False
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._record()
        if not self._client_left:
            await self._end(send)

    async def _pass(self, send: Send) -> None:
        endpoint, answer, body = self._endpoint, self._answer, self._recorded.request.body
        try:
            async with endpoint.open("/chat/completions", body, self._to_provider) as response:
                answer.status = response.status_code
                self._to_client = crossing.headers_for_client(endpoint, response)
                if crossing.is_stream(response):
                    await self._pass_stream(response, send)
                else:
                    answer.take_body(await crossing.whole_body(endpoint, response))
                    self._held += answer.raw
        except ProviderError as error:
            if not (answer.finished or answer.ended):
                self._failure, answer.error = error, str(error)

    async def _pass_stream(self, response: httpx2.Response, send: Send) -> None:
        answer, has_one_choice = self._answer, self._recorded.call.body.get("n") in (None, 1)
        self._to_client.update({"cache-control": "no-cache", "x-accel-buffering": "no"})
        await self._begin(send, answer.status)
        with anyio.CancelScope() as reading:
            async for event in crossing.stream_events(self._endpoint, response):
                answer.take_event(event)
                if answer.ended or (answer.finished and has_one_choice):
                    self._held += event
                    wait = _SECONDS_TO_CLOSE_WELL if answer.ended else _SECONDS_FOR_USAGE
                    reading.deadline = anyio.current_time() + wait
                else:
                    await send({"type": "http.response.body", "body": event, "more_body": True})

    async def _record(self) -> None:
        try:
            answer = self._answer
            reply = answer.reply(self._client_left)
            await self._recorded.finish(reply, answer.status, answer.packed())
        except TurnlogError as error:
            if self._client_left:
                raise
            self._failure = error

    async def _end(self, send: Send) -> None:
        status, body = self._answer.status, bytes(self._held)
        if self._failure:
            status, error = crossing.describe(self._failure)
            body = b"data: %b\n\n" % orjson.dumps(error) if self._has_begun else orjson.dumps(error)
            self._to_client = {"content-type": "application/json"}
        if not self._has_begun:
            self._to_client["content-length"] = str(len(body))
            await self._begin(send, status)
        await send({"type": "http.response.body", "body": body})

    async def _begin(self, send: Send, status: int) -> None:
        named = {**self._to_client, "x-conversation-id": self._recorded.conversation.strip()}
        headers = [(name.encode(), value.encode()) for name, value in named.items()]
        self._has_begun = True
        await send({"type": "http.response.start", "status": status, "headers": headers})


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
