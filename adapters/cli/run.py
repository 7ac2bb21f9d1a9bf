"""The command that records another program's model calls."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated

import typer

from turnlog.adapters.cli.app import Env, Owner, command
from turnlog.adapters.cli.output import complain, safe

_CANNOT_RUN, _NOT_FOUND = 126, 127
_CONVERSATIONS_NAMED = 5


@command(context_settings={"allow_interspersed_args": False})
def run(
    env: Env,
    program: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Record all its calls in this one.")
    ] = None,
    user: Owner = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print nothing of our own.")] = False,
) -> None:
    """Run a program, and record its calls to models. It uses its own keys."""
    import secrets

    from turnlog.adapters.cli.programs import pointed_at
    from turnlog.adapters.gateway.private import PrivateGateway
    from turnlog.adapters.recorder.caller import Access
    from turnlog.adapters.server import create_app
    from turnlog.adapters.server.listening import address_of, listen, serving_beside

    access, token = Access.local(conversation, user), secrets.token_urlsafe(32)
    log = env.open(create=True)
    with listen("127.0.0.1", 0) as listener:
        url = address_of(listener)
        gateway = PrivateGateway(log.recorder(), access, url, create_app(log, token=token))
        pointed = pointed_at(gateway, program, os.environ)
        with serving_beside(listener, gateway):
            if not quiet:
                complain(f"recording; while it runs, the inspector is at {url}/?token={token}")
            status = _wait_for(pointed.arguments, pointed.environment)
    if not quiet:
        _report(env, gateway.requests)
    log.close()
    if status < 0:  # end as the program did, since a shell tells that apart from any status
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise typer.Exit(status)


def _wait_for(arguments: Sequence[str], environment: Mapping[str, str]) -> int:
    """The terminal sends Ctrl-C to the program itself. What is sent to us alone is passed on."""
    import shutil
    import subprocess

    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _: object) -> None:
        if number not in (signal.SIGINT, getattr(signal, "SIGQUIT", None)):
            for child in children:
                child.send_signal(number)

    for name in ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
            signal.signal(number, pass_on)
    try:
        found = shutil.which(arguments[0])  # which on Windows also finds a .cmd
        children.append(
            subprocess.Popen(arguments, executable=found, env=environment, close_fds=False)
        )
    except OSError as error:
        complain(f"cannot run {arguments[0]}: {error.strerror}")
        raise typer.Exit(
            _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        ) from None
    return children[0].wait()


def _report(env: Env, requests: Mapping[str, int]) -> None:
    import shlex

    if not requests:
        complain(
            "no model call was recorded; the program must take its provider's address from "
            "OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
        )
        return
    # A URL may hold a password.
    store = env.flag("db") or ""
    option = f" --db {shlex.quote(store)}" if store and "://" not in store else ""
    total = _counted(sum(requests.values()), "request")
    complain(f"recorded {total} in {_counted(len(requests), 'conversation')}")
    for id in sorted(requests, key=requests.__getitem__, reverse=True)[:_CONVERSATIONS_NAMED]:
        print(safe(f"  turnlog audit {shlex.quote(id)}{option}"), file=sys.stderr)
    print(safe(f"  turnlog serve{option}    # the inspector"), file=sys.stderr)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
