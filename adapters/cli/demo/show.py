"""The demo's printout: the whole history beside what the model saw."""

import shlex

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

import turnlog
from turnlog.adapters.cli.demo import play, script
from turnlog.adapters.cli.explain import FATE_STYLES
from turnlog.adapters.cli.operate import print_report


def show(log: turnlog.Log, kept_in: str | None) -> None:
    chat, console = log.find(play.ID), Console(highlight=False, markup=False)
    history, last = chat.history(), chat.audit()
    console.print(
        f"A support conversation of {len(history)} messages, with recorded replies and a budget "
        f"of {play.POLICY.max_tokens} tokens. It had {len(chat.summaries())} compactions, a quote "
        "and an interrupt, and the log lost nothing."
    )
    console.print(_side_by_side(chat.audit(reply=history[2 * script.QUOTING + 1].seq)))
    console.print(f"Then: “{history[-2].text}” The summary has lost it, but the log has not:")
    for found in last.account():
        if found.fate == "recalled" and found.reason != "next to a match":
            console.print(f"  recalled {found.message.seq}: {found.message.text}", style="cyan")
    console.print(f"  reply: {history[-1].text}\n")
    print_report(log.verify())
    store = shlex.quote(kept_in or "demo.db")
    steps = [] if kept_in else [f"turnlog demo --keep {store}"]
    steps += [f"turnlog audit {play.ID} {last.n} --db {store}", "turnlog demo --serve"]
    print("\nTry next:", *steps, "turnlog chat --model openai:NAME", sep="\n  ")


def _side_by_side(audit: turnlog.Audit) -> Table:
    history = Table.grid(padding=(0, 1), expand=True)
    history.add_column(justify="right")
    history.add_column()
    history.add_column(ratio=1, no_wrap=True)
    for found in audit.account():
        message, style = found.message, FATE_STYLES.get(found.fate, "dim")
        mark = "" if message.status == "completed" else f"[{message.status}] "
        history.add_row(str(message.seq), Text(found.fate, style), Text(mark + message.text))
    sent = [
        Text.assemble((f"{section.role} ({section.tokens} tokens)\n", "bold"), section.text)
        for section in audit.sections()
    ]
    table = Table(box=box.SIMPLE_HEAD, expand=True, pad_edge=False)
    table.add_column("The full history", ratio=1)
    table.add_column(f"What the model saw: request {audit.n}, {audit.tokens} tokens", ratio=1)
    table.add_row(history, Group(*sent))
    return table
