"""Commands that talk to a model."""

import signal
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer

import turnlog
from turnlog.adapters import shapes
from turnlog.adapters.cli import output
from turnlog.adapters.cli.app import Env, Id, Json, Owner, System, Timeout, command
from turnlog.adapters.cli.output import safe, styled

Params = Annotated[
    list[str] | None, typer.Option("--param", metavar="NAME=JSON", help="A model parameter.")
]


@command()
def demo(
    env: Env,
    keep: Annotated[str | None, typer.Option(metavar="FILE", help="Keep its store here.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Open it in the page.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="For --serve.")] = None,
) -> None:
    """Play a long support conversation, and show what the model saw. Needs no key or network."""
    from turnlog.adapters.cli.demo import play, show
    from turnlog.adapters.cli.serve import run_server

    with play.played(keep, env.model if serve else None) as log:
        if serve:
            run_server(log, port, open_at=play.ID)
        else:
            show.show(log, keep)


@command()
def chat(
    env: Env,
    message: Annotated[str | None, typer.Argument(help="Without one, it is interactive.")] = None,
    id: Annotated[
        str | None, typer.Option("--conversation", "-c", metavar="ID", help="Found or started.")
    ] = None,
    resume: Annotated[bool, typer.Option("--continue", help="The user's active one.")] = False,
    user: Owner = None,
    system: System = None,
    quote: Annotated[int | None, typer.Option(metavar="SEQ", help="A message to quote.")] = None,
    param: Params = None,
    timeout: Timeout = None,
    json: Json = False,
) -> None:
    """Talk to the model. Ctrl-C interrupts a reply and keeps its text."""
    log = _open(env, param, timeout, create=True)
    active = log.active(user) if resume and id is None else None
    conversation = log.conversation(active.id if active else id, user=user, system=system)
    if message is not None:
        try:
            _finish(_play(conversation.send(message, quote=quote), json))
        finally:
            if id is None and conversation.seq:
                print(f"Continue with: turnlog chat -c {safe(conversation.id)}", file=sys.stderr)
        return
    print(
        f"Conversation {safe(conversation.id)}. Ctrl-C stops a reply, Ctrl-D leaves.",
        file=sys.stderr,
    )
    failed = False
    while (line := _next_line()) is not None:
        if conversation.ended:
            conversation = log.conversation(conversation.id, user=user, system=system)
        try:
            if line.strip():
                turn, quote = conversation.send(line, quote=quote), None
                if error := _play(turn, json).error:
                    raise error
        except turnlog.TurnlogError as error:
            output.complain(str(error))
            failed = not sys.stdin.isatty()
    if failed:
        raise typer.Exit(1)


@command()
def regenerate(
    env: Env,
    id: Id,
    seq: Annotated[int | None, typer.Argument(help="The reply; else the last.")] = None,
    param: Params = None,
    timeout: Timeout = None,
    json: Json = False,
) -> None:
    """Withdraw a reply and all after it, and answer again."""
    _finish(_play(_open(env, param, timeout, create=False).find(id).resend(seq), json))


def _open(env: Env, params: list[str] | None, timeout: float | None, create: bool) -> "turnlog.Log":
    import orjson

    if not env.model:
        raise turnlog.NoModel
    values: dict[str, Any] = {}
    for name, equals, value in (param.partition("=") for param in params or ()):
        if not equals:
            raise turnlog.InvalidInput(f"--param takes NAME=VALUE, not {name!r}")
        values[name] = value
        with suppress(orjson.JSONDecodeError):
            values[name] = orjson.loads(value)
    return env.open(create, with_model=True, params=values, timeout=timeout)


def _next_line() -> str | None:
    at_terminal = sys.stdin.isatty()
    if at_terminal:
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it gives `input` line editing)
    try:
        return input("> " if at_terminal else "")
    except (EOFError, KeyboardInterrupt):
        print(end="\n" * at_terminal)
        return None


def _play(turn: "turnlog.Turn", json: bool) -> "turnlog.Turn":
    import asyncio

    from turnlog.adapters.providers.endpoint import close_connections

    async def play() -> None:
        loop = asyncio.get_running_loop()
        try:
            async with turn:
                usual = signal.signal(
                    signal.SIGINT, lambda *_: loop.call_soon_threadsafe(turn.stop)
                )
                try:
                    async for update in turn:
                        _show(update, json)
                finally:
                    signal.signal(signal.SIGINT, usual)
        finally:
            await close_connections()

    asyncio.run(play())
    return turn


def _show(update: "turnlog.Update", json: bool) -> None:
    reply = update.message if update.type not in ("begin", "tool_result") else None
    if update.type == "notice":
        output.complain(update.text)
    elif json:
        if reply:
            output.print_json(shapes.message_shape(reply))
    elif update.type == "text":
        print(safe(update.text), end="", flush=True)
    elif update.type == "reasoning" and sys.stdout.isatty():
        print(styled(safe(update.text), "dim"), end="", flush=True)
    elif reply:
        print(end="\n" * bool(reply.text), flush=True)
        if reply.status in ("interrupted", "timeout", "refused"):
            print(f"[{reply.status}]", file=sys.stderr)


def _finish(turn: "turnlog.Turn") -> None:
    if turn.error:
        raise turn.error
    if turn.reply and turn.reply.status != "completed":
        raise typer.Exit(130 if turn.reply.status == "interrupted" else 1)
