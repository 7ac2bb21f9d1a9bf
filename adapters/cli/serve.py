"""The commands that serve the HTTP API and the page, and let a user in."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import turnlog
from turnlog.adapters.cli.app import Env, Timeout, command

_LOOPBACK = "127.0.0.1"
_SHORTEST_PUBLIC_TOKEN = 16


@command()
def serve(
    env: Env,
    port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help="Else 8765, or the next that is free.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = _LOOPBACK,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name that clients reach it by.")
    ] = None,
    max_turns: Annotated[int, typer.Option(min=1, help="Turns at once.")] = 256,
    max_user_turns: Annotated[int, typer.Option(min=1, help="Turns at once for a user.")] = 8,
    max_body_mb: Annotated[int, typer.Option(min=1, help="MiB in a request's body.")] = 8,
    timeout: Timeout = None,
    gateway_policy: Annotated[
        bool, typer.Option("--gateway-policy", help="Build /v1's contexts by the policy.")
    ] = False,
) -> None:
    """Serve the HTTP API, the chat page and the inspector [TURNLOG_TOKEN]."""
    from turnlog.adapters.server import Limits

    run_server(
        env.open(create=True, with_model=True, summarize_ahead_after=0, timeout=timeout),
        port,
        host=host,
        hosts=allow_host or (),
        limits=Limits(max_body_mb * 2**20, max_turns, max_user_turns),
        gateway_policy=gateway_policy,
    )


@command()
def token(
    env: Env,
    user: Annotated[str, typer.Argument(metavar="USER")],
    days: Annotated[float, typer.Option(help="How long it lasts.")] = 30,
) -> None:
    """Print a token that reaches only one user's conversations. It needs TURNLOG_TOKEN."""
    from turnlog.adapters.server.tokens import user_token

    print(user_token(user, token=_operator_token(env), days=days))


@command()
def revoke(env: Env, user: Annotated[str, typer.Argument(metavar="USER")]) -> None:
    """Void all of a user's tokens so far, on every server. It needs TURNLOG_TOKEN."""
    from turnlog.adapters.server.tokens import revoke_tokens

    revoke_tokens(env.open(), user, token=_operator_token(env))
    print("Revoked the user's tokens that were made with this TURNLOG_TOKEN.")


def _operator_token(env: Env) -> str:
    if (operator_token := env.given("token")) is None:
        raise turnlog.InvalidInput("set TURNLOG_TOKEN to the token that the server runs with")
    return operator_token


def run_server(
    log: "turnlog.Log",
    port: int | None = None,
    open_at: str | None = None,
    *,
    host: str = _LOOPBACK,
    hosts: Sequence[str] = (),
    **options: Any,
) -> None:
    """Serve until Ctrl-C or SIGTERM. The link that it prints opens the conversation `open_at`.

    `options` are those of `create_app`.
    """
    import secrets
    from urllib.parse import quote

    from turnlog.adapters.server import create_app
    from turnlog.adapters.server.listening import address_of, is_loopback, listen, serve_on

    given = os.environ.get("TURNLOG_TOKEN")
    token = given or secrets.token_urlsafe(32)
    if not is_loopback(host) and len(token) < _SHORTEST_PUBLIC_TOKEN:
        raise turnlog.InvalidInput(
            f"beyond loopback, TURNLOG_TOKEN needs {_SHORTEST_PUBLIC_TOKEN} characters or more"
        )
    app = create_app(log, token=token, hosts=[host, *hosts], **options)
    with listen(host, port) as listener:
        # A token that was given is not printed: this output often ends up in a log.
        query = "" if given else f"?token={token}"
        fragment = f"#/c/{quote(open_at, safe='')}" if open_at else ""
        print(f"Serving on {address_of(listener)}/{query}{fragment}", flush=True)
        if given:
            print("Sign in with the token in TURNLOG_TOKEN.", file=sys.stderr)
        if log.model is None:
            print("No model is set, so it only reads; set TURNLOG_MODEL to chat.", file=sys.stderr)
        serve_on(listener, app)
