"""HTTP to one provider. The key goes to this address only, and never into an error."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from turnlog.adapters.wire.failures import read_failure
from turnlog.adapters.wire.streamed import ReplyReader
from turnlog.engine.concurrency.wakeup import Loop
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.failures import ProviderError, Silence
from turnlog.engine.model.limits import MAX_MESSAGE_CHARS
from turnlog.engine.request.ports import Completion, Emit

if TYPE_CHECKING:
    import httpx2

MOST_STREAM_BYTES = 256 * 2**20
_CONNECT_SECONDS = 10
_SECONDS_TO_CLOSE_WELL = 0.05
_clients: WeakKeyDictionary[object, httpx2.AsyncClient] = WeakKeyDictionary()


class Endpoint:
    def __init__(self, provider: str, base_url: str, key: str, key_variable: str) -> None:
        try:
            address = urlsplit(base_url)
            valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InvalidInput(f"the address of {provider} must be an http:// or https:// URL")
        if not (key.isascii() and key.isprintable()):
            raise InvalidInput(f"{key_variable} has characters that a key cannot have")
        self.provider, self.key = provider, key
        self._address = address._replace(path=address.path.rstrip("/"), fragment="")
        self.host = address.netloc.rpartition("@")[2]
        self._key_variable = key_variable
        self.secrets = [
            secret for secret in (key, unquote(address.password or "")) if len(secret) > 3
        ]

    @property
    def bearer(self) -> dict[str, str]:
        """Azure takes a key in a header of its own, and only an Entra token as a bearer's."""
        headers = {"authorization": f"Bearer {self.key}"} if self.key else {}
        is_azure = self.host.endswith(".azure.com") or "api-version=" in self._address.query
        if (is_azure or self.provider == "azure") and headers and not self.key.startswith("eyJ"):
            headers["api-key"] = self.key
        return headers

    def _url(self, path: str) -> str:
        (path, _, query), base = path.partition("?"), self._address.path
        base = base.removesuffix("/v1") if path.startswith("/v1/") else base
        query = "&".join(filter(None, (self._address.query, query)))
        return self._address._replace(path=base + path, query=query).geturl()

    @asynccontextmanager
    async def open(
        self,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        silence: float | None = None,
        method: str = "POST",
    ) -> AsyncIterator[httpx2.Response]:
        """Yield the response unread, whatever its status.

        Raises `Silence` if the provider sends nothing for so many seconds.
        """
        import httpx2

        headers = {"content-type": "application/json", **headers} if body else headers
        timeout = httpx2.Timeout(silence, connect=_CONNECT_SECONDS)
        try:
            request = _client().stream(
                method, self._url(path), content=body, headers=headers, timeout=timeout
            )
            async with request as response:
                yield response
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise Silence(f"{self.provider} sent nothing for {silence:g} s") from None
        except httpx2.HTTPError as error:
            cause = self.redacted(str(error) or type(error).__name__)
            message = f"the connection to {self.provider} at {self.host} failed: {cause}"
            raise ProviderError(message, retryable=True) from None

    async def post(
        self,
        path: str,
        body: bytes,
        headers: Mapping[str, str],
        reader: ReplyReader,
        emit: Emit,
        silence: float | None,
    ) -> Completion:
        """Send a request, and read its reply, streamed or not."""
        async with self.open(path, body, headers, silence) as response:
            if not response.is_success:
                raise await self._refusal(response)
            if "text/event-stream" in response.headers.get("content-type", "").lower():
                ended = await self._stream(response, reader, emit)
            else:
                await _give(self._parsed(await _read(response)), reader, emit)
                ended = True
        return reader.completion(ended)

    async def post_json(self, path: str, body: bytes) -> dict[str, Any]:
        async with self.open(path, body, self.bearer) as response:
            if not response.is_success:
                raise await self._refusal(response)
            return self._parsed(await _read(response))

    async def _stream(self, response: httpx2.Response, reader: ReplyReader, emit: Emit) -> bool:
        """Returns whether the provider marked the end."""
        import anyio
        import httpx2

        ended = False
        with anyio.CancelScope() as reading:
            try:
                async for event in httpx2.EventSource(response, MAX_MESSAGE_CHARS):
                    if response.num_bytes_downloaded > MOST_STREAM_BYTES:
                        raise ProviderError(f"the stream from {self.provider} does not end")
                    if ended or not (data := event.data.strip()):
                        continue
                    if data != "[DONE]":
                        await _give(self._parsed(data, event.event), reader, emit)
                    if ended := data == "[DONE]" or reader.is_ended:
                        # Read to the body's end, so that the connection can be used again.
                        reading.deadline = anyio.current_time() + _SECONDS_TO_CLOSE_WELL
            except httpx2.TransportError:
                if not ended:
                    raise
        return ended

    def _parsed(self, data: str, event: str = "") -> dict[str, Any]:
        """Raises `ProviderError` if it is an error, or not JSON."""
        try:
            value = json.loads(data)  # not orjson, which refuses half a surrogate pair
        except (ValueError, RecursionError):
            value = None
        if event == "error" or (isinstance(value, dict) and value.get("error")):
            raise read_failure(self.provider, self.redacted(data), None)
        if isinstance(value, dict):
            return value
        if event not in ("", "message"):  # a keep-alive of some kind
            return {}
        raise ProviderError(f"{self.provider} sent what is not JSON: {self.redacted(data)[:80]!r}")

    async def _refusal(self, response: httpx2.Response) -> ProviderError:
        body = self.redacted(await _read(response))
        error = read_failure(self.provider, body, response.status_code, response.headers)
        if response.status_code in (401, 403):
            error.args = (f"{error} (check {self._key_variable})",)
        return error

    def redacted(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


async def _give(event: dict[str, Any], reader: ReplyReader, emit: Emit) -> None:
    for kind, text in reader.take(event):
        await emit(kind, text)


async def _read(response: httpx2.Response) -> str:
    chunks, size = [], 0
    async for chunk in response.aiter_text():
        if (size := size + len(chunk)) > MAX_MESSAGE_CHARS:
            raise ProviderError(f"the provider's answer is over {MAX_MESSAGE_CHARS:,} characters")
        chunks.append(chunk)
    return "".join(chunks)


def _client() -> httpx2.AsyncClient:
    """One for each event loop, since a connection belongs to the loop that opened it."""
    import httpx2

    loop = Loop().native
    if loop not in _clients:
        for other in list(_clients):  # its open connections keep a closed loop alive
            if getattr(other, "is_closed", bool)():
                _clients.pop(other, None)
        _clients[loop] = httpx2.AsyncClient(
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
        )
    return _clients[loop]


async def close_connections() -> None:
    """Close the running event loop's idle connections."""
    if client := _clients.pop(Loop().native, None):
        await client.aclose()
