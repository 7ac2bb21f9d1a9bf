"""Commands that change a conversation. Each adds events, and none rewrites one."""

from typing import Annotated, Any

import orjson
import typer

import turnlog
from turnlog.adapters.cli.app import Env, Id, Owner, Seq, System, command
from turnlog.adapters.cli.output import safe

Metadata = Annotated[str | None, typer.Option(help="A JSON object.")]


@command()
def create(
    env: Env,
    id: Annotated[str | None, typer.Argument(help="Made up if not given.")] = None,
    user: Owner = None,
    system: System = None,
    metadata: Metadata = None,
) -> None:
    """Start a conversation, and print its id."""
    chat = env.open(create=True).create(id, user=user, system=system, metadata=_object(metadata))
    print(safe(chat.id))


@command()
def add(env: Env, id: Id, role: str, text: str, user: Owner = None) -> None:
    """Add a message without calling a model, and print its seq."""
    print(env.open(create=True).conversation(id, user=user).add(role, text).seq)


@command()
def configure(env: Env, id: Id, system: System = None, metadata: Metadata = None) -> None:
    """Change the system prompt or the metadata or, with --config, give it its own policy."""
    policy = env.settings.policy if env.settings and env.flag("config") else None
    env.find(id).configure(system=system, metadata=_object(metadata), policy=policy)


@command()
def rename(env: Env, id: Id, title: str) -> None:
    """Give a conversation a title."""
    env.find(id).rename(title)


@command()
def activate(env: Env, id: Id) -> None:
    """Make a conversation its user's active one."""
    env.find(id).activate()


@command()
def edit(env: Env, id: Id, seq: Seq, text: str) -> None:
    """Reword a message, withdrawing all after it, and print the new seq."""
    print(env.find(id).edit(seq, text).seq)


@command()
def retract(env: Env, id: Id, seq: Seq) -> None:
    """Take a message out of the history and the context. The record keeps it."""
    env.find(id).retract(seq)


@command()
def pin(env: Env, id: Id, seq: Seq) -> None:
    """Keep a message in the context, whatever is compacted."""
    env.find(id).pin(seq)


@command()
def unpin(env: Env, id: Id, seq: Seq) -> None:
    """Let a pinned message be compacted again."""
    env.find(id).unpin(seq)


@command()
def fork(
    env: Env,
    id: Id,
    seq: Annotated[int | None, typer.Argument(help="The last message to share.")] = None,
    new_id: Annotated[str | None, typer.Option("--id", help="Made up if not given.")] = None,
) -> None:
    """Start a conversation from a message of another, and print its id."""
    print(safe(env.find(id).fork(seq, id=new_id).id))


@command()
def interrupt(env: Env, id: Id) -> None:
    """Stop the reply that is being written, in whichever process."""
    print("Interrupted." if env.find(id).interrupt() else "No reply is being written.")


@command()
def clear(env: Env, id: Id) -> None:
    """Start the context afresh. The history stays."""
    env.find(id).clear()


@command()
def end(env: Env, id: Id) -> None:
    """End a conversation. It stays readable."""
    env.find(id).end()


@command()
def delete(env: Env, id: Id) -> None:
    """Hide a conversation from every view. `purge` erases it."""
    env.find(id).delete()


def _object(text: str | None) -> Any:
    try:
        return None if text is None else orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise turnlog.InvalidInput(f"--metadata must be a JSON object: {error}") from None
