"""Commands that read conversations."""

import sys
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated

import orjson
import typer

import turnlog
from turnlog.adapters import shapes
from turnlog.adapters.cli import output
from turnlog.adapters.cli.app import Env, Id, Json, Limit, User, command
from turnlog.adapters.cli.output import indented, local_time, one_line, safe, styled
from turnlog.engine.model.errors import InvalidInput

At = Annotated[int | None, typer.Option(metavar="SEQ", help="As it stood at this event.")]
ROLE_STYLES = {"user": "cyan", "assistant": "green", "tool": "magenta", "system": "yellow"}


@command("list")
def list_sessions(env: Env, user: User = None, limit: Limit = None, json: Json = False) -> None:
    """List the conversations, newest first."""
    sessions = env.open().sessions(limit, user=user) if env.has_store() else []
    if json:
        output.print_json_array(sessions)
    elif not sessions:
        print("No conversations yet. Try `turnlog demo`, `turnlog chat` or `turnlog import FILE`.")
    else:
        output.print_table(
            ("id", "title", "user", "messages", "created", "updated", ""),
            (
                (
                    *(s.id, one_line(s.title, 48), s.user, s.messages),
                    *(local_time(s.created), local_time(s.updated)),
                    ("damaged", "red") if s.damage else "ended" * s.ended,
                )
                for s in sessions
            ),
        )


@command()
def show(
    env: Env,
    id: Id,
    limit: Annotated[int | None, typer.Option(min=0, help="Only the newest so many.")] = None,
    before: Annotated[int | None, typer.Option(metavar="SEQ", help="Only earlier ones.")] = None,
    after: Annotated[int | None, typer.Option(metavar="SEQ", help="Only later ones.")] = None,
    at: At = None,
    json: Json = False,
) -> None:
    """Show a conversation's whole history."""
    chat = env.find(id)
    paged = (limit, before, after) != (None, None, None)
    messages = (
        chat.history(limit, before=before, after=after, at=at) if paged else chat.messages(at=at)
    )
    if json:
        output.print_json_array(map(shapes.message_shape, messages))
        return
    for message in messages:
        print_message(message)


def print_message(message: "turnlog.MessageAdded") -> None:
    who = styled(one_line(message.speaker or message.role), ROLE_STYLES[message.role])
    marks = [f"quotes {seq}" for seq in message.quotes]
    marks += [message.status] * (message.status != "completed") + ["erased"] * message.erased
    when, marked = styled(local_time(message.time), "dim"), styled(", ".join(marks), "yellow")
    print(f"{message.seq} {who} {when} {marked}".rstrip())
    lines = [message.text] if message.text else []
    lines += [f"→ {call.name}({call.arguments})" for call in message.tool_calls]
    lines += [f"({part.type})" for part in message.parts if part.type in ("image", "file")]
    lines += [f"[{citation.id}] {citation.title}" for citation in message.citations]
    lines += [f"({message.error})"] if message.error else []
    print(indented("\n".join(lines)))


@command()
def search(
    env: Env,
    text: Annotated[list[str], typer.Argument(help="Words that the message must have.")],
    user: User = None,
    role: Annotated[str | None, typer.Option(help="user, assistant, tool or system.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From this date or time.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Through this date or time.")
    ] = None,
    limit: Limit = None,
    all: Annotated[bool, typer.Option("--all", help="What is hidden too, marked.")] = False,
    json: Json = False,
) -> None:
    """Find messages in any conversation, best first."""
    first, end = _moment(since, "--since"), _moment(until, "--until", is_end=True)
    role = role and role.lower()
    hits = env.open().search(
        " ".join(text), limit, user=user, role=role, since=first, until=end, all=all
    )
    if json:
        output.print_json_array(hits)
    elif hits:
        output.print_table(
            ("id", "seq", "role", "time", *["hidden"] * all, "snippet"),
            (
                (
                    *(hit.id, hit.seq, hit.role or hit.place, local_time(hit.time)),
                    *[(hit.hidden or "", "yellow")] * all,
                    hit.snippet,
                )
                for hit in hits
            ),
        )
    else:
        print("No message matches.")
    if hits.left_out:
        hidden = f"{hits.left_out:,} hidden hit{'s' * (hits.left_out > 1)}"
        print(f"Left out {hidden}; --all shows them.", file=sys.stderr if json else sys.stdout)


@command()
def events(
    env: Env,
    id: Id,
    after: Annotated[int, typer.Option(metavar="SEQ", help="Only later ones.")] = 0,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """Show a conversation's raw record, even if it is deleted."""
    found = map(shapes.event_shape, islice(env.find(id, deleted=True).events(after), limit))
    if json:
        output.print_json_array(found)
        return
    for shape in found:
        seq, kind, time = (shape.pop(name) for name in ("seq", "type", "time"))
        for recipe in ("pieces", "body"):
            shape.pop(recipe, None)
        details = one_line(orjson.dumps(shape, default=vars).decode(), 160) if shape else ""
        print(
            f"{seq:>5} {styled(local_time(time), 'dim')} {styled(f'{kind:<22}', 'cyan')} {details}"
        )


@command()
def context(
    env: Env,
    id: Id,
    message: Annotated[str | None, typer.Argument(help="A next message to try.")] = None,
    at: At = None,
    json: Json = False,
) -> None:
    """Show what the model would see. It calls no model and writes no event."""
    found = env.open(embeddings=env.embeddings).find(id).context(message, at=at)
    if json:
        output.print_json(shapes.context_shape(found))
        return
    for sent in found.messages:
        content = sent["content"] or ""
        if not isinstance(content, str):
            content = "\n".join(part.get("text") or f"({part['type']})" for part in content)
        calls = [
            f"→ {c['function']['name']}({c['function']['arguments']})"
            for c in sent.get("tool_calls", ())
        ]
        print(styled(safe(sent["role"]), ROLE_STYLES[sent["role"]]))
        print(indented("\n".join(filter(None, [content, *calls]))))
    print(styled(f"{found.tokens:,} tokens" + f" of {found.budget:,}" * bool(found.budget), "bold"))


@command()
def usage(
    env: Env,
    by: Annotated[
        str, typer.Option(help="Any of day, model and user, with commas.")
    ] = "day,model,user",
    user: User = None,
    json: Json = False,
) -> None:
    """Show tokens, cached share, latency, interrupts and failures."""
    groups = by.replace(",", " ").split()
    rows = env.open().usage(groups, user=user)
    if json:
        output.print_json_array(rows)
        return
    figures = (
        "calls",
        "input",
        "output",
        "cached_share",
        "mean_latency_ms",
        "interrupts",
        "failures",
    )
    has_estimates = any(row.estimated for row in rows)
    names = (*groups, *figures, *["estimated"] * has_estimates)
    header = [name.replace("_", " ") for name in names]
    output.print_table(header, ([getattr(row, name) for name in names] for row in rows))
    if has_estimates:
        print("\nFor the estimated calls the provider sent no count, so their tokens are ours.")


def _moment(given: str | None, option: str, is_end: bool = False) -> datetime | None:
    """With no zone it is local. A date alone at the end of a period takes in that day."""
    if given is None:
        return None
    try:
        moment = datetime.fromisoformat(given.strip().upper())
        is_day = len(given.strip()) <= len("2026-05-04")
        return (moment + timedelta(days=is_end and is_day)).astimezone()
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"{option} takes a time such as 2026-05-04 or 2026-05-04T10:30"
        ) from None
