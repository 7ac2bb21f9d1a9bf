"""What every request passes before it is routed: host, origin, token and size, in that order."""

import re
from collections.abc import Collection
from urllib.parse import unquote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnlog import Log, StoreError
from turnlog.adapters.gateway.calls import no_websocket
from turnlog.adapters.server.cookie import read_cookie, set_cookie
from turnlog.adapters.server.responses import Refused, logger
from turnlog.adapters.server.tokens import Caller, Tokens

LOOPBACK = ("localhost", "127.0.0.1", "::1")

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_NEEDS_TOKEN = ("/api/", "/v1/")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Sets `request.auth` to the `Caller`. The page's files and the docs hold no data, and are
    all that can be had without a token."""

    def __init__(
        self,
        app: ASGIApp,
        log: Log,
        tokens: Tokens,
        hosts: Collection[str],
        origins: Collection[str],
        body_bytes: int,
    ) -> None:
        self._app, self._log, self._tokens, self._body_bytes = app, log, tokens, body_bytes
        self._hosts = {host.lower().strip("[]") for host in (*LOOPBACK, *hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            if "websocket.http.response" in scope.get("extensions", ()):
                return await no_websocket()(scope, receive, send)
            return await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, app = Request(scope, receive), self._app
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        public = request.method in ("GET", "HEAD") and not path.startswith(_NEEDS_TOKEN)
        try:
            self._check_host(request)
            if not public:
                self._check_origin(request)
                caller = await self._caller(bearer_token(request) or read_cookie(request))
                scope = {**scope, "auth": caller, "path": _path_with_escaped_slashes(scope)}
                receive = _replaying(await self._read_body(request), receive)
            elif path == "/" and "token" in request.query_params:
                app = await self._follow_link(request)
        except Refused as refused:
            app = refused.response()
        except ClientDisconnect:
            return None
        return await app(scope, receive, _with_headers(send, "no-cache" if public else "no-store"))

    def _check_host(self, request: Request) -> None:
        """Another site can point its own name at this address, but cannot send our name."""
        host = _HOST.fullmatch(request.headers.get("host", "").lower())
        if not (host and (host[1] or host[2]) in self._hosts):
            raise Refused(403, "bad_host", "this host name is not allowed; see --allow-host")

    def _check_origin(self, request: Request) -> None:
        """A browser attaches the cookie whichever page is asking, and says which page it is."""
        headers = request.headers
        origin = headers.get("origin", "").lower()
        own = not origin or origin.partition("://")[2] == headers["host"].lower()
        elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if (elsewhere or not own) and origin not in self._origins:
            raise Refused(403, "bad_origin", "requests from another site's page are not allowed")

    async def _checked(self, token: str) -> Caller | None:
        try:
            return await self._tokens.valid_caller(token, self._log)
        except StoreError as error:
            logger.error("%s", error)
            raise Refused(503, "store_error", "the server cannot check the token now") from None

    async def _caller(self, token: str) -> Caller:
        if caller := await self._checked(token):
            return caller
        problem = "the token is wrong, has expired or was revoked" if token else "a token is needed"
        raise Refused(401, "bad_token", f"{problem}; send `Authorization: Bearer TOKEN`")

    async def _read_body(self, request: Request) -> bytes:
        limit, chunks, size = self._body_bytes, [], 0
        too_large = Refused(413, "limit_exceeded", f"a request's body may have {limit:,} bytes")
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise too_large
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise too_large
            chunks.append(chunk)
        return b"".join(chunks)

    async def _follow_link(self, request: Request) -> Response:
        token = request.query_params["token"]
        request.scope["query_string"] = b""  # in place, to keep it out of the access log
        response = RedirectResponse("./", 303)
        if caller := await self._checked(token):
            set_cookie(request, response, self._tokens, caller, token)
        return response  # with no cookie, the page asks for a token


def bearer_token(request: Request) -> str:
    """Anthropic's clients send theirs in a header of its own."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")


def _path_with_escaped_slashes(scope: Scope) -> str:
    """A conversation's id may hold a slash, which routing must not take for a separator."""
    path: str = scope["path"]
    segments = [unquote(segment) for segment in (scope.get("raw_path") or b"").split(b"/")]
    if "/".join(segments) != path:  # it was rewritten on its way here
        segments = path.split("/")
    return "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _with_headers(send: Send, caching: str) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": caching})
        await send(message)

    return send_with_headers
