"""Commands that look after a store."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from typing import Annotated

import typer

import turnlog
from turnlog.adapters.cli import output
from turnlog.adapters.cli.app import Env, Json, command
from turnlog.adapters.cli.output import safe, styled

_IDS_LISTED = 20
_VIEW_HELP = "A view of your own, as MODULE:NAME."


@command()
def verify(
    env: Env,
    head: Annotated[str | None, typer.Option(help="A head that an earlier run printed.")] = None,
    json: Json = False,
) -> None:
    """Check every hash chain and every request, and print the log's head."""
    with output.progress_bar("Verifying") as progress:
        report = env.open().verify(head, progress)
    if json:
        output.print_json({"ok": report.ok, **asdict(report)})
    else:
        print_report(report)
    if not report.ok:
        raise turnlog.StoreError(f"the log does not verify: {report.problems[0]}")


def print_report(report: "turnlog.Report") -> None:
    for problem in report.problems:
        print(styled(safe(str(problem)), "red"))
    if report.ok:
        print(
            styled("Verified:", "green"),
            f"conversations {report.conversations:,}, events {report.events:,}, "
            f"requests {report.requests:,}.\nHead: {report.head}",
        )


@command()
def rebuild(env: Env, view: Annotated[str | None, typer.Argument(help=_VIEW_HELP)] = None) -> None:
    """Drop the views and snapshots, or one view of your own, and make them again from the log."""
    with output.progress_bar("Rebuilding") as progress:
        env.open(embeddings=env.embeddings).rebuild(_load_view(view) if view else None, progress)
    print("Rebuilt.")


@command()
def view(
    env: Env,
    name: Annotated[str, typer.Argument(metavar="VIEW", help=_VIEW_HELP)],
    sql: Annotated[str | None, typer.Option(help="A query; else its first table.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep it up until Ctrl-C.")] = False,
    json: Json = False,
) -> None:
    """Bring a view of your own up to date, and print its rows."""
    log, loaded = env.open(), _load_view(name)
    with output.progress_bar("Catching up") as progress:
        log.catch_up(loaded, progress)
    if follow:
        with suppress(KeyboardInterrupt):
            for position in log.follow(loaded):
                print(f"At position {position:,}", file=sys.stderr)
    rows = log.query(loaded, sql or f'SELECT * FROM "{next(iter(loaded.tables))}"')
    if json:
        output.print_json_array(rows)
    elif rows:
        output.print_table(list(rows[0]), (list(row.values()) for row in rows))


def _load_view(name: str) -> "turnlog.View":
    module, _, attribute = name.partition(":")
    sys.path.insert(0, os.getcwd())
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise turnlog.InvalidInput(
            f"cannot load the view {name!r} (MODULE:NAME): {error}"
        ) from None
    loaded = found() if isinstance(found, type) else found
    if not isinstance(loaded, turnlog.View):
        raise turnlog.InvalidInput(f"{name} is not a turnlog.View")
    return loaded


@command()
def upkeep(env: Env, json: Json = False) -> None:
    """End expired conversations, summarise idle ones, finish purges. `serve` does it itself."""
    done = env.open(with_model=True).upkeep()
    if json:
        output.print_json(done)
    else:
        print(f"Ended {len(done.expired):,}, summarised {len(done.summarized):,}.")


@command()
def backup(
    env: Env, target: Annotated[str, typer.Argument(help="A new file, or a postgresql:// URL.")]
) -> None:
    """Copy the store as it stands, while others write. It also moves a log between databases."""
    with output.progress_bar("Copying") as progress:
        env.open().backup(target, progress)
    print("Copied.")


@command()
def purge(
    env: Env,
    id: Annotated[str | None, typer.Argument(help="The conversation.")] = None,
    message: Annotated[int | None, typer.Option(metavar="SEQ", help="Only this message.")] = None,
    user: Annotated[str | None, typer.Option(help="All of this user's, with no ID.")] = None,
    matching: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Whatever holds this text, with no ID.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="All with no message for, say, 90d.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    json: Json = False,
) -> None:
    """Erase text for good, with all that was derived from it."""
    log = env.open()

    def run(dry_run: bool) -> "turnlog.Purged":
        with output.progress_bar("Looking" if dry_run else "Erasing") as progress:
            return log.purge(
                id,
                message=message,
                user=user,
                matching=matching,
                older_than=older_than,
                dry_run=dry_run,
                progress=progress,
            )

    if not (yes or dry_run):
        if sys.stdin.isatty():
            _confirm(run)
        elif matching is not None or older_than is not None:
            raise turnlog.InvalidInput(
                "there is no terminal to ask at; see what would go with --dry-run, then add --yes"
            )
    purged = run(dry_run)
    output.print_json(purged) if json else print(_described(purged))


def _confirm(run: Callable[[bool], "turnlog.Purged"]) -> None:
    with suppress(turnlog.NotFound):  # an unfinished purge may have taken the id already
        if (planned := run(True)).conversations:
            print(_described(planned), file=sys.stderr)
            typer.confirm("This cannot be undone. Erase it?", abort=True, err=True)


def _described(purged: "turnlog.Purged") -> str:
    lines = ["Finished an earlier purge."] * purged.resumed
    if purged.conversations:
        verb, events = "Would erase" if purged.dry_run else "Erased", f"{purged.events:,}"
        lines.append(f"{verb} {events} events in: {_listed(purged.conversations)}.")
    if purged.forks:
        verb = "would" if purged.dry_run else "now"
        lines.append(f"Forks that {verb} show it as erased: {_listed(purged.forks)}.")
    if purged.kept:
        lines.append(f"A newer fork keeps what it shares of: {_listed(purged.kept)}.")
    if purged.new_ids:
        lines.append(f"Ids are replaced too: {_listed(purged.new_ids)}.")
    for user in dict.fromkeys(purged.new_users.values()):
        theirs = _listed([id for id, owner in purged.new_users.items() if owner == user])
        if purged.dry_run:
            lines.append(f"Their user has the text, and would lose: {theirs}.")
        else:
            lines.append(f"Their user had the text, so these belong to {user}: {theirs}.")
    if purged.lost_prompts:
        lines.append(f"Left with no system prompt: {_listed(purged.lost_prompts)}.")
    return safe("\n".join(lines)) or "Nothing matched."


def _listed(ids: list[str]) -> str:
    more = len(ids) - _IDS_LISTED
    return ", ".join(ids[:_IDS_LISTED]) + f" and {more:,} more (--json lists all)" * (more > 0)
