"""Passing on a call that asks for no reply, such as one for embeddings. Nothing is recorded."""

from collections.abc import Mapping

import httpx2
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnlog.adapters.gateway.answer import begin_response, while_connected
from turnlog.adapters.gateway.upstream import Upstream
from turnlog.adapters.recorder.errors import as_response
from turnlog.adapters.recorder.response import without_secrets
from turnlog.engine.model.failures import ProviderError


class UnrecordedAnswer(Response):
    def __init__(
        self, upstream: Upstream, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> None:
        """`headers` are for the provider."""
        super().__init__()
        self._upstream, self._to_provider = upstream, headers
        self._method, self._path, self._sent = method, path, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(receive, lambda: self._pass(send))

    async def _pass(self, send: Send) -> None:
        has_begun, endpoint = False, self._upstream.endpoint
        try:
            opening = endpoint.open(self._path, self._sent, self._to_provider, method=self._method)
            async with opening as response:
                secrets = self._upstream.secrets(self._to_provider, response)
                headers = self._upstream.headers_for_client(response, secrets)
                await begin_response(send, response.status_code, headers)
                has_begun = True
                await _pass_body(response, secrets, send)
        except ProviderError as error:
            if has_begun:  # with no ending, the client knows that the body is not whole
                return
            status, headers, body = as_response(error)
            await begin_response(send, status, headers)
            await send({"type": "http.response.body", "body": body})


async def _pass_body(response: httpx2.Response, secrets: list[str], send: Send) -> None:
    """What could be the first half of a key waits for the next chunk."""
    held = b""
    starts = tuple(key.encode()[:n] for key in secrets for n in range(len(key) - 1, 0, -1))
    async for chunk in response.aiter_bytes():
        data = without_secrets(held + chunk, secrets)
        held = max((start for start in starts if data.endswith(start)), key=len, default=b"")
        passing = data[: len(data) - len(held)]
        await send({"type": "http.response.body", "body": passing, "more_body": True})
    await send({"type": "http.response.body", "body": held})
