"""Commands that look after a store."""

import os
import sys
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from typing import Annotated

import typer

import turnlog
from turnlog.adapters.cli import output
from turnlog.adapters.cli.app import Env, Json, command
from turnlog.adapters.cli.output import safe, styled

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
        env.open().rebuild(_load_view(view) if view else None, progress)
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
    """End expired conversations and summarise idle ones. For cron; `serve` does it itself."""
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
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    json: Json = False,
) -> None:
    """Erase text for good, with all that was derived from it."""
    log = env.open()
    if sys.stdin.isatty() and not yes:
        typer.confirm("This cannot be undone. Erase it?", abort=True, err=True)
    purged = log.purge(id, message=message, user=user)
    if json:
        output.print_json(purged)
        return
    print(
        safe(f"Erased {purged.events:,} events in: {', '.join(purged.conversations) or 'nothing'}.")
    )
    if purged.forks:
        print(safe(f"Forks that now show it as erased: {', '.join(purged.forks)}."))
