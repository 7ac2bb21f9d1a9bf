"""Answering a client with its provider's response, while that is recorded.

The reply commits before the client sees its end, so the client's next call always finds it.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import anyio
import httpx2
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnlog.adapters.gateway.upstream import Upstream
from turnlog.adapters.recorder.call import RecordedCall
from turnlog.adapters.recorder.caller import CONVERSATION_HEADER
from turnlog.adapters.recorder.errors import as_response, describe
from turnlog.engine.model.errors import TurnlogError
from turnlog.engine.model.events import ResponseRecorded
from turnlog.engine.model.failures import ProviderError

_SECONDS_FOR_USAGE = 5
_SECONDS_TO_CLOSE_WELL = 0.05
STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


def response_bytes(response: ResponseRecorded) -> bytes:
    """The body that the provider sent, from the event that recorded it."""
    return response.body


class RecordedAnswer(Response):
    def __init__(
        self, upstream: Upstream, path: str, headers: Mapping[str, str], recorded: RecordedCall
    ) -> None:
        """`headers` are for the provider."""
        super().__init__()
        self._upstream, self._path, self._recorded = upstream, path, recorded
        self._to_provider = {**headers, "content-type": "application/json"}
        self.conversation = recorded.conversation
        self._to_client: dict[str, str] = {}
        self._has_begun = False
        self._failure: TurnlogError | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client_left = True
        try:
            client_left = not await while_connected(receive, lambda: self._pass(send))
        finally:
            with anyio.CancelScope(shield=True):
                await self._record(client_left)
        if not client_left:
            await self._end(send)

    async def _pass(self, send: Send) -> None:
        upstream, answer, body = (
            self._upstream,
            self._recorded.response,
            self._recorded.request.body,
        )
        try:
            async with upstream.endpoint.open(self._path, body, self._to_provider) as response:
                secrets = upstream.secrets(self._to_provider, response)
                answer.begin(
                    response.status_code, response.headers.get("content-type", ""), secrets
                )
                self._to_client = upstream.headers_for_client(response, secrets)
                if answer.is_stream:
                    self._to_client |= STREAM_HEADERS
                    await self._begin(send, answer.status)
                await self._pass_body(response, send)
        except ProviderError as error:
            if answer.break_off(str(error)):
                self._failure = error

    async def _pass_body(self, response: httpx2.Response, send: Send) -> None:
        answer = self._recorded.response
        with anyio.CancelScope() as reading:
            async for chunk in response.aiter_bytes():
                if passing := answer.take(chunk):
                    await send({"type": "http.response.body", "body": passing, "more_body": True})
                if answer.held:
                    wait = _SECONDS_TO_CLOSE_WELL if answer.is_ended else _SECONDS_FOR_USAGE
                    reading.deadline = anyio.current_time() + wait
        answer.end()

    async def _record(self, client_left: bool) -> None:
        try:
            await self._recorded.afinish(client_left)
        except TurnlogError as error:
            if client_left:
                raise
            self._failure = error

    async def _end(self, send: Send) -> None:
        answer = self._recorded.response
        status, body = answer.status, bytes(answer.held)
        if self._failure and self._has_begun:
            body = self._recorded.call.wire.error_event(describe(self._failure)[1])
        elif self._failure:
            status, self._to_client, body = as_response(self._failure)
        if not self._has_begun:
            self._to_client["content-length"] = str(len(body))
            await self._begin(send, status)
        await send({"type": "http.response.body", "body": body})

    async def _begin(self, send: Send, status: int) -> None:
        self._has_begun = True
        named = {**self._to_client, CONVERSATION_HEADER: self.conversation.strip()}
        await begin_response(send, status, named)


async def begin_response(send: Send, status: int, headers: Mapping[str, str]) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})


async def while_connected(receive: Receive, work: Callable[[], Awaitable[None]]) -> bool:
    """Do the work, unless the client hangs up first. Returns whether it was done."""
    is_done = False

    async def cancel_on_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel_on_disconnect)
        with suppress(OSError):  # how some servers tell of a disconnect
            await work()
            is_done = True
        tasks.cancel_scope.cancel()
    return is_done
