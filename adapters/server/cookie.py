"""A browser swaps a token for a cookie that no script can read."""

from fastapi import Request, Response

from turnlog.adapters.server.tokens import DEFAULT_DAYS, Caller, Tokens

_SECONDS = DEFAULT_DAYS * 86_400


def read_cookie(request: Request) -> str:
    return request.cookies.get(_name(request), "")


def set_cookie(
    request: Request, response: Response, tokens: Tokens, caller: Caller, token: str
) -> None:
    # The operator's token signs all others and never expires, so the browser gets a stand-in.
    _write(request, response, tokens.issue(None) if caller.is_operator else token, _SECONDS)


def clear_cookie(request: Request, response: Response) -> None:
    _write(request, response, "", 0)


def _write(request: Request, response: Response, value: str, seconds: int) -> None:
    response.set_cookie(
        _name(request),
        value,
        max_age=seconds,
        path=request.scope.get("root_path") or "/",
        secure=request.scope["scheme"] == "https",
        httponly=True,
        samesite="strict",
    )


def _name(request: Request) -> str:
    """Browsers share a host's cookies between its ports, and two servers must not share one."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"turnlog-{port}" if port.isdecimal() else "turnlog"
