"""HTTP clients that record the model calls made through them, with no server between."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from datetime import timedelta
from typing import Any

import anyio
import httpx2

from turnlog.adapters.providers.names import provider_at
from turnlog.adapters.recorder.call import RecordedCall
from turnlog.adapters.recorder.caller import CONVERSATION_HEADER, OUR_HEADERS, Access
from turnlog.adapters.recorder.errors import as_response
from turnlog.adapters.recorder.headers import secrets_in, to_blank
from turnlog.adapters.recorder.recorder import Recorder
from turnlog.adapters.recorder.recording import Destination
from turnlog.adapters.wire.formats import wire_at
from turnlog.adapters.wire.sent import Wire
from turnlog.engine.concurrency.twins import twin
from turnlog.engine.model.errors import TurnlogError

# As the SDKs' own clients have it.
_USUAL_OPTIONS: dict[str, Any] = {
    "follow_redirects": True,
    "limits": httpx2.Limits(max_connections=1_000, max_keepalive_connections=100),
}


class RecordingClient(httpx2.Client):
    def __init__(
        self, recorder: Recorder, conversation: str | None, user: str | None, **options: Any
    ) -> None:
        super().__init__(**_USUAL_OPTIONS | options)
        self._recorder, self._access = recorder, Access.local(conversation, user)

    def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        wire = _wire_of(request)
        if wire is None:
            return super().send(_without_our_headers(request), stream=stream, **options)
        request.read()
        try:
            recorded = _begin(self._recorder, self._access, wire, request)
        except TurnlogError as error:
            return _refusal(request, error)
        try:
            theirs = super().send(_as_recorded(request, recorded), stream=True, **options)
        except BaseException as error:
            recorded.finish(client_left=not _has_failed(recorded, error))
            raise
        response = _response(recorded, theirs, _Passing(recorded, theirs))
        if not stream:
            with closing(response):
                response.read()
        return response


class AsyncRecordingClient(httpx2.AsyncClient):
    def __init__(
        self, recorder: Recorder, conversation: str | None, user: str | None, **options: Any
    ) -> None:
        super().__init__(**_USUAL_OPTIONS | options)
        self._recorder, self._access = recorder, Access.local(conversation, user)

    async def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        wire = _wire_of(request)
        if wire is None:
            return await super().send(_without_our_headers(request), stream=stream, **options)
        await request.aread()
        try:
            recorded = await twin(_begin)(self._recorder, self._access, wire, request)
        except TurnlogError as error:
            return _refusal(request, error)
        try:
            theirs = await super().send(_as_recorded(request, recorded), stream=True, **options)
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                await recorded.afinish(client_left=not _has_failed(recorded, error))
            raise
        response = _response(recorded, theirs, _Passing(recorded, theirs))
        if not stream:
            async with aclosing(response):
                await response.aread()
        return response


class _Passing(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A response's body. Its reply commits before its end is given, or else when it is closed."""

    def __init__(self, recorded: RecordedCall, theirs: httpx2.Response) -> None:
        self._recorded, self._theirs, self._response = recorded, theirs, recorded.response

    def __iter__(self) -> Iterator[bytes]:
        response, chunks = self._response, self._theirs.iter_bytes()
        try:
            for chunk in chunks:
                yield response.take(chunk)
                if response.is_ended:
                    break
            response.end()
        except Exception as error:
            if _has_failed(self._recorded, error):
                self.close()
                raise
        self._recorded.finish(client_left=False)
        yield bytes(response.held)
        yield from chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        response, chunks = self._response, self._theirs.aiter_bytes()
        try:
            async for chunk in chunks:
                yield response.take(chunk)
                if response.is_ended:
                    break
            response.end()
        except Exception as error:
            if _has_failed(self._recorded, error):
                await self.aclose()
                raise
        with anyio.CancelScope(shield=True):
            await self._recorded.afinish(client_left=False)
        yield bytes(response.held)
        async for chunk in chunks:
            yield chunk

    def close(self) -> None:
        self._theirs.close()
        self._recorded.finish(client_left=True)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._theirs.aclose()
            await self._recorded.afinish(client_left=True)


def _wire_of(request: httpx2.Request) -> Wire | None:
    return wire_at(request.url.path) if request.method == "POST" else None


def _begin(recorder: Recorder, access: Access, wire: Wire, request: httpx2.Request) -> RecordedCall:
    host = request.url.netloc.decode()
    destination = Destination(provider_at(host), host)
    return recorder.begin(wire, request.content, request.headers, access, destination)


def _refusal(request: httpx2.Request, error: TurnlogError) -> httpx2.Response:
    """An SDK would take an exception for a broken connection, and hide what it says."""
    status, headers, body = as_response(error)
    return httpx2.Response(status, headers=headers, content=body, request=request)


def _without_our_headers(request: httpx2.Request) -> httpx2.Request:
    for name in OUR_HEADERS:
        request.headers.pop(name, None)
    return request


def _as_recorded(request: httpx2.Request, recorded: RecordedCall) -> httpx2.Request:
    headers = httpx2.Headers(request.headers)
    for name in (*OUR_HEADERS, "content-length", "transfer-encoding"):
        headers.pop(name, None)
    body, extensions = recorded.request.body, request.extensions
    return httpx2.Request("POST", request.url, headers=headers, content=body, extensions=extensions)


def _has_failed(recorded: RecordedCall, error: BaseException) -> bool:
    """Note an error that cost some of the reply. A cancellation is the client's own doing."""
    return isinstance(error, Exception) and recorded.response.break_off(
        f"the connection to the provider failed: {type(error).__name__}"
    )


def _response(recorded: RecordedCall, theirs: httpx2.Response, body: _Passing) -> httpx2.Response:
    secrets = to_blank(secrets_in(theirs.request.headers), theirs.status_code)
    recorded.response.begin(theirs.status_code, theirs.headers.get("content-type", ""), secrets)
    headers = httpx2.Headers(theirs.headers)
    for name in ("content-encoding", "content-length"):  # the body is decoded by now
        headers.pop(name, None)
    named = [*headers.raw, (CONVERSATION_HEADER.encode(), recorded.conversation.encode())]
    response = httpx2.Response(
        theirs.status_code,
        headers=named,
        stream=body,
        request=theirs.request,
        extensions=theirs.extensions,
    )
    response.elapsed = timedelta(seconds=recorded.response.seconds)
    return response
