"""A gateway for one program, which brings its own keys. Only whoever has its secret can use it."""

import hmac
import secrets
from collections import Counter
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog.adapters.gateway.answer import RecordedAnswer
from turnlog.adapters.gateway.calls import (
    Call,
    answer_call,
    asks_for_websocket,
    no_websocket,
    read_headers,
    refusal,
)
from turnlog.adapters.gateway.upstream import Upstream
from turnlog.adapters.providers.endpoint import Endpoint
from turnlog.adapters.providers.names import provider_at
from turnlog.adapters.recorder.caller import Access
from turnlog.adapters.recorder.recorder import Recorder
from turnlog.adapters.recorder.recording import Destination
from turnlog.engine.model.errors import InvalidInput, LimitExceeded, NotOwner, TurnlogError

SECRET_HEADER = "openai-project"
"""The secret may open this header's value instead, for a program whose address must go on its
command line, where other users can read it. Codex fills this one from its environment."""

_PREFIX = "/to/"
_MOST_BODY_BYTES = 128 * 2**20


class _Provider(NamedTuple):
    upstream: Upstream
    path: str


class PrivateGateway:
    """An ASGI app at the loopback address `url`. What is not for a provider goes to `other`."""

    def __init__(self, recorder: Recorder, access: Access, url: str, other: ASGIApp) -> None:
        self.secret = secrets.token_urlsafe(24)
        self.requests: Counter[str] = Counter()
        """How many it has recorded, by conversation."""
        self._recorder, self._access, self._url, self._other = recorder, access, url, other
        self._providers: dict[str, tuple[_Provider, _Provider]] = {}

    def address_for(self, base_url: str, signed_in: str = "", with_secret: bool = True) -> str:
        """The base URL to use in place of a provider's. A call that is made under a ChatGPT
        sign-in goes to `signed_in` instead, if that is given. Raises `InvalidInput`."""
        usual, name = _provider(base_url), str(len(self._providers))
        self._providers[name] = (usual, _provider(signed_in) if signed_in else usual)
        return f"{self._url}{_PREFIX}{self.secret if with_secret else '-'}/{name}{usual.path}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(_PREFIX):
            return await self._other(scope, receive, send)
        try:
            response = await self._answer(Request(scope, receive))
        except TurnlogError as error:
            response = refusal(error)
        except ClientDisconnect:
            return None
        return await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        given, name, path = [*request.scope["path"].removeprefix(_PREFIX).split("/", 2), "", ""][:3]
        headers = read_headers(request)
        carried = headers.pop(SECRET_HEADER, "")
        is_carried = self._is_secret(carried[: len(self.secret)])
        if "origin" in headers or not (is_carried or self._is_secret(given)):
            raise NotOwner("this gateway is only for the program that `turnlog run` started")
        if own_value := carried.removeprefix(self.secret):
            headers[SECRET_HEADER] = own_value
        if name not in self._providers:
            raise InvalidInput("that is not an address that `turnlog run` gave out")
        if asks_for_websocket(request):
            return no_websocket()
        usual, signed_in = self._providers[name]
        provider = signed_in if "chatgpt-account-id" in headers else usual
        path = provider.path + f"/{path}".removeprefix(usual.path)
        query = request.scope["query_string"].decode("latin-1")
        call = Call(request.method, path, query, headers, await _body(request))
        answer = await answer_call(call, provider.upstream, self._recorder, self._access)
        if isinstance(answer, RecordedAnswer):
            self.requests[answer.conversation] += 1
        return answer

    def _is_secret(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self.secret.encode())


def _provider(base_url: str) -> _Provider:
    Endpoint("the provider", base_url, "", "")  # which checks it
    address = urlsplit(base_url)
    endpoint = Endpoint("the provider", address._replace(path="").geturl(), "", "")
    destination = Destination(provider_at(endpoint.host), endpoint.host)
    return _Provider(Upstream(endpoint, destination), address.path.rstrip("/"))


async def _body(request: Request) -> bytes:
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > _MOST_BODY_BYTES:
            raise LimitExceeded(f"a request's body may have {_MOST_BODY_BYTES:,} bytes")
        chunks.append(chunk)
    return b"".join(chunks)
