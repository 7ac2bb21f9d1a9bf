"""Commands that show what a model saw, or would have seen."""

import sys
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated

import orjson
import typer

import turnlog
from turnlog.adapters import shapes
from turnlog.adapters.cli import output
from turnlog.adapters.cli.app import Env, Id, Json, Limit, command
from turnlog.adapters.cli.output import indented, local_time, one_line, styled

_EXPLAINED = 200
_PAGE = 1_000
_BARS = "▁▂▃▄▅▆▇█"
_CHART_WIDTH = 60
_WITHOUT_MEANING = {
    "slow": "Recall went by words alone, since the embedder was too slow.",
    "down": "Recall went by words alone, since the embedder had failed.",
    "behind": "Recall went partly by words alone, since some messages had no vectors yet.",
}
FATE_STYLES = {
    "kept": "green",
    "latest": "green",
    "stubbed": "magenta",
    "verbatim": "green",
    "pinned": "green",
    "summarized": "yellow",
    "clipped": "magenta",
    "changed_by_client": "magenta",
    "held_by_provider": "cyan",
    "compacted_by_provider": "yellow",
    "quoted": "cyan",
    "recalled": "cyan",
}


@command()
def audit(
    env: Env,
    id: Id,
    n: Annotated[int | None, typer.Argument(help="A request, from 1.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Its exact bytes, and nothing else.")] = False,
    diff: Annotated[
        bool, typer.Option("--diff", help="What changed since the one before.")
    ] = False,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """List a conversation's requests, or explain one."""
    chat = env.find(id, deleted=True)
    if raw and (diff or json):
        raise turnlog.InvalidInput("--raw goes with neither --diff nor --json")
    if n is None and not (raw or diff):
        _list_requests(chat, limit, json)
        return
    found = chat.audit(n)
    if raw:
        _print_raw(found)
    elif diff and json:
        output.print_json(shapes.diff_shape(found.diff()))
    elif diff:
        _print_diff(found)
    else:
        account = found.account(_EXPLAINED if limit is None and not json else limit)
        account = (
            found.reached_back(account[0].message.seq if account else found.event.seq) + account
        )
        if json:
            output.print_json(shapes.audit_shape(found, account))
        else:
            _explain(found, account)
    if found.erased and raw:
        left = "this is the rest" if found.body else "nothing is left"
        output.complain(f"a purge has erased text of request {found.n}; {left}")
    if not (found.verified or found.erased):
        raise turnlog.StoreError(
            f"request {found.n} does not match its digest; run `turnlog verify`"
        )


def _list_requests(chat: "turnlog.Conversation", limit: int | None, json: bool) -> None:
    pages = takewhile(bool, (chat.requests(_PAGE, after=after) for after in count(0, _PAGE)))
    requests = (
        (request for page in pages for request in page) if limit is None else chat.requests(limit)
    )
    if json:
        output.print_json_array(map(shapes.request_shape, requests))
        return
    rows = [
        (
            r.n,
            r.purpose + " (prepared)" * r.prepared,
            local_time(r.time),
            r.model,
            r.tokens,
            r.sha256[:16] or "erased",
        )
        for r in requests
    ]
    if rows:
        output.print_table(("n", "purpose", "time", "model", "tokens", "sha256"), rows)
        return
    try:
        chat.audit()
    except turnlog.NotFound as none:
        print(output.safe(str(none)))


def _print_raw(found: "turnlog.Audit") -> None:
    if sys.stdout.isatty():  # JSON escapes most control characters, but not all
        print(output.safe(found.body.decode()))
    else:
        sys.stdout.buffer.write(found.body)


def _explain(found: "turnlog.Audit", account: list["turnlog.Accounted"]) -> None:
    from turnlog.projections.audit import MEANINGS

    event = found.event
    budget = f" of {event.budget:,}" if event.budget else ""
    title = f"Request {found.n}: {found.purpose}, {found.model or 'no model named'}"
    print(
        styled(one_line(title, 200), "bold"),
        f"· {local_time(found.time)} · {found.tokens:,}{budget} tokens",
    )
    if found.erased:
        print(
            styled(
                "Part of it was erased by a purge, with its digest. The rest is shown.", "yellow"
            )
        )
    else:
        verdict = styled("verified", "green") if found.verified else styled("DOES NOT MATCH", "red")
        print(f"sha256 {found.sha256} {verdict}")
    if found.prepared:
        print("Prepared for the caller's own client: turnlog did not see it leave.")
    if found.embedder:
        print(styled(_WITHOUT_MEANING[found.embedder], "yellow"))
    if read := found.tokens_read:
        print(
            styled(f"The provider read only {read:,} tokens of it, and dropped the rest.", "yellow")
        )
    if found.leans_on_provider:
        print(styled("The model saw more than these bytes: the provider held the rest.", "yellow"))
    for removal in found.removed_by_provider:
        figures = [f"{removal.count:,} cleared"] if removal.count is not None else []
        figures += [f"{removal.tokens:,} tokens"] if removal.tokens is not None else []
        edit = ", ".join([removal.kind.replace("_", " "), *figures])
        print(styled(f"The provider edited it before the model read it: {edit}.", "yellow"))
    if event.purpose == "side":
        print("A side call of the client's: none of it is in the history.")
    if summary := found.summary:
        author = one_line(summary.model or "extraction")
        spans = ", ".join(f"{first}-{last}" for first, last in summary.covers)
        print(f"\nSummary {summary.seq} of events {spans}, by {author}:")
        print(indented(summary.text or "(erased)"))
    print()
    output.print_table(
        ("seq", "role", "tokens", "fate", "text"),
        (
            (
                *(a.message.seq, a.message.role, a.message.tokens),
                (a.fate + f" ({a.reason})" * bool(a.reason), FATE_STYLES.get(a.fate, "dim")),
                one_line(
                    a.message.text or " ".join(f"→ {c.name}" for c in a.message.tool_calls), 60
                ),
            )
            for a in account
        ),
    )
    print()
    for fate in dict.fromkeys(a.fate for a in account):
        tokens = [a.message.tokens for a in account if a.fate == fate]
        print(f"{fate}: {len(tokens):,} with {sum(tokens):,} tokens; {MEANINGS[fate]}")
    if account and (
        older := found.account(1, before=account[-min(len(account), _EXPLAINED)].message.seq)
    ):
        print(f"Up to {older[0].message.seq}, not all are listed; --limit and --json show more.")


def _print_diff(found: "turnlog.Audit") -> None:
    diff = found.diff()
    if not diff.previous:
        print(f"Request {found.n} is the first {found.purpose} request, so all of it is new.")
    else:
        print(styled(f"Request {found.n} against request {diff.previous}", "bold"))
        shared = f"about {diff.shared_tokens:,} tokens"
        if diff.prefix_broken:
            print(f"The cacheable prefix broke at section {diff.shared + 1}, after {shared}.")
        else:
            print(f"The cacheable prefix held, for {shared}.")
    if diff.changed_settings:
        print(f"Changed: {one_line(', '.join(diff.changed_settings))}")
    for sign, style, sections in (("-", "red", diff.removed), ("+", "green", diff.added)):
        for section in sections:
            line = one_line(f"{sign} {section.role} ({section.tokens:,}) {section.text}", 120)
            print(styled(line, style))


@command()
def replay(
    env: Env,
    id: Id,
    config: Annotated[list[str], typer.Option(metavar="FILE...", help="A policy to try.")],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    questions: Annotated[
        Path | None,
        typer.Option(help='JSON lines of {"question": TEXT, "evidence": [SEQ, ...]}.'),
    ] = None,
    cached_price: Annotated[float, typer.Option(help="A cached token's share of the price.")] = 0.1,
    use_model: Annotated[
        bool, typer.Option("--use-model", help="Let the model summarise.")
    ] = False,
    json: Json = False,
) -> None:
    """Run a conversation under other policies, side by side, without touching it."""
    files = [*config, *(more or ())]
    names = [Path(file).stem for file in files]
    policies = {
        name if names.count(name) == 1 else file: turnlog.load_settings(file).policy
        or turnlog.Policy()
        for name, file in zip(names, files, strict=True)
    }
    asked = _read_questions(questions) if questions else ()
    with output.progress_bar("Replaying") as progress:
        runs = env.open(with_model=use_model).replay(
            id,
            policies,
            questions=asked,
            cached_price=cached_price,
            use_model=use_model,
            progress=progress,
        )
    if json:
        output.print_json_array(runs)
        return
    figures = ["requests", "tokens_sent", "prefix_share", "billed_tokens", "compactions"]
    figures += ["build_ms_p50", "build_ms_p99"] + ["evidence_share"] * bool(asked)
    rows = ([name.replace("_", " "), *(getattr(run, name) for run in runs)] for name in figures)
    output.print_table(["", *(one_line(run.name) for run in runs)], rows)
    peak = max((size for run in runs for size in run.sizes), default=0)
    print(f"\nContext size over the turns, up to {peak:,} tokens:")
    output.print_table(("", ""), ((run.name, _chart(run.sizes, peak)) for run in runs))
    for run in runs:
        if run.error:
            print(f"{one_line(run.name)} stopped after {run.requests} requests: {run.error}")


def _chart(sizes: list[int], peak: int) -> str:
    width = min(len(sizes), _CHART_WIDTH)
    points = (sizes[n * len(sizes) // width] for n in range(width))
    return "".join(_BARS[size * (len(_BARS) - 1) // peak] for size in points)


def _read_questions(file: Path) -> list[tuple[str, list[int]]]:
    try:
        text = file.read_text("utf-8-sig").strip()
        lines = (
            [text] if text.startswith("[") else [line for line in text.split("\n") if line.strip()]
        )
        found = [orjson.loads(line) for line in lines]
        items = found[0] if text.startswith("[") else found
        return [(str(item["question"]), [int(seq) for seq in item["evidence"]]) for item in items]
    except (ValueError, KeyError, TypeError) as error:
        wanted = '{"question": TEXT, "evidence": [SEQ, ...]}'
        raise turnlog.InvalidInput(
            f"{file} must be UTF-8 JSON, each item {wanted}: {error}"
        ) from None
