"""The ASGI app: the guard in front, the routes behind it, and the page for whatever is left."""

from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from urllib.parse import unquote

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.security import HTTPBearer
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog import Log
from turnlog.adapters.gateway.served import PREFIX, ServedGateway
from turnlog.adapters.server import (
    account_routes,
    audit_routes,
    conversation_routes,
    message_routes,
    reference,
    schemas,
    turn_routes,
)
from turnlog.adapters.server.guard import Guard
from turnlog.adapters.server.limits import Limits
from turnlog.adapters.server.responses import Refused, handle_errors
from turnlog.adapters.server.running import RunningTurns
from turnlog.adapters.server.service import Service
from turnlog.adapters.server.tokens import Tokens

_PAGE = Path(__file__).parent / "page"
_BEARER = Depends(HTTPBearer(auto_error=False))  # only for the document: the guard checks it
_ROUTES = (conversation_routes, turn_routes, message_routes, audit_routes, account_routes)


def create_app(
    log: Log,
    *,
    token: str,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    limits: Limits | None = None,
    gateway_policy: bool = False,
) -> FastAPI:
    """The API, the gateway and the page, to run or to mount in an app of your own.

    `token` is the operator's. `hosts` are the names that it answers to besides loopback's, and
    `origins` the other sites whose pages may call it. The log stays yours to close.
    """
    limits, tokens = limits or Limits(), Tokens(token)
    service = Service(log, tokens, limits)
    app = FastAPI(
        title="turnlog",
        version=version("turnlog"),
        lifespan=service.lifespan,
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.include_router(_api())
    app.include_router(reference.router)
    app.router.default = StaticFiles(directory=_PAGE, html=True, check_dir=False)
    handle_errors(app)
    app.add_middleware(_with_gateway, ServedGateway(log, gateway_policy), service.turns)
    app.add_middleware(Guard, log, tokens, hosts, origins, limits.body_bytes)
    app.add_middleware(service.started_by_requests)
    return app


def _api() -> APIRouter:
    api = APIRouter(
        prefix="/api",
        dependencies=[_BEARER],
        responses={"4XX": {"model": schemas.Failure, "description": "Refused."}},
    )
    for routes in _ROUTES:
        api.include_router(routes.router)
    return api


def _with_gateway(app: ASGIApp, gateway: ServedGateway, turns: RunningTurns) -> ASGIApp:
    async def gateway_or_app(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if not path.startswith(f"{PREFIX}/"):
            return await app(scope, receive, send)
        user = scope["auth"].user
        try:
            with turns.counting(user):
                response = await gateway.answer(Request(scope, receive), unquote(path), user)
                return await response(scope, receive, send)
        except Refused as refused:
            return await refused.response()(scope, receive, send)

    return gateway_or_app
