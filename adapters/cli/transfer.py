"""Commands that bring conversations in and take them out."""

import sys
from contextlib import nullcontext
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

import turnlog
from turnlog.adapters.cli import output
from turnlog.adapters.cli.app import Env, Json, User, command

if TYPE_CHECKING:
    from turnlog.adapters.files.importing.result import Imported


class Format(StrEnum):
    openai = "openai"
    markdown = "markdown"
    events = "events"


@command("import")
def import_files(
    env: Env,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="JSON, JSONL or a zip.")],
    user: Annotated[str | None, typer.Option(help="Whose conversations they become.")] = None,
    json: Json = False,
) -> None:
    """Load ChatGPT, Claude, OpenAI, Anthropic, ShareGPT, LangChain or turnlog files."""
    log, results, ok = env.open(create=True), [], True
    for file in files:
        try:
            with output.progress_bar("Importing") as progress:
                result = log.import_file(file, user=user, progress=progress)
        except turnlog.InvalidInput as error:  # the other files still load
            output.complain(str(error))
            ok = False
            continue
        results.append({"ok": result.ok, **asdict(result)})
        ok &= result.ok
        _complain_of(result)
        if not json:
            print(output.safe(_summary(result)))
    if json:
        output.print_json_array(results)
    if not ok:
        raise typer.Exit(1)


def _complain_of(result: "Imported") -> None:
    for problem in result.problems:
        output.complain(f"{result.file}: {problem}")
    if unlisted := result.bad_records - len(result.problems):
        output.complain(f"{result.file}: and {unlisted:,} more bad records")


def _summary(result: "Imported") -> str:
    others = {
        "extended": result.extended,
        "unchanged": result.unchanged,
        "left deleted": result.deleted,
    }
    conversations = [f"{result.new:,} new", *(f"{n:,} {how}" for how, n in others.items() if n)]
    branched = f", {result.branched:,} on other branches" if result.branched else ""
    lines = [
        f"{result.file} ({', '.join(result.formats)})",
        f"Conversations: {', '.join(conversations)}",
        f"Messages: {result.messages:,} added{branched}",
    ]
    if result.passed_over:
        counts = ", ".join(f"{kind} ({n:,})" for kind, n in result.passed_over.items())
        lines.append(f"Passed over: {counts}")
    if result.bad_records:
        lines.append(f"Bad records: {result.bad_records:,}")
    return "\n  ".join(lines)


@command()
def export(
    env: Env,
    id: Annotated[str | None, typer.Argument(help="The conversation; else all of them.")] = None,
    user: User = None,
    format: Annotated[Format, typer.Option(help="What to write.")] = Format.openai,
) -> None:
    """Write conversations to standard output: OpenAI JSONL, Markdown, or the raw events."""
    # On a terminal, the bar and the export would write over each other.
    with nullcontext() if sys.stdout.isatty() else output.progress_bar("Exporting") as progress:
        env.open().export(sys.stdout.buffer, id, user=user, format=format.value, progress=progress)
