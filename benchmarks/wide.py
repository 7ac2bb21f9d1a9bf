"""Every public call, command and route, on stores of very different shapes.

    python -m benchmarks.wide [--scale 0.1] [--postgres URL]

A row that grows from the first column to another has a cost that follows the log.
"""

import argparse
import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from statistics import median
from time import perf_counter

from fastapi.testclient import TestClient

import turnlog
from benchmarks import corpus
from turnlog.adapters.server import create_app

TOKEN = "a-token-for-this-benchmark-only"


def said(texts, count):
    numbered = (
        f"{text} {n}" for n, text in zip(range(count), itertools.cycle(texts), strict=False)
    )
    while some := list(itertools.islice(numbered, 20_000)):
        yield corpus.alternating(some)


def one_conversation(texts, count):
    def fill(log):
        for some in said(texts, count):
            log.conversation("main", user="ann").extend(some)

    return fill


def many_conversations(texts, count):
    async def add(log, n):
        await log.conversation(f"c{n}", user=f"u{n % 1_000}").aadd("user", texts[n % len(texts)])

    async def fill(log):
        for first in range(0, count, 256):
            await asyncio.gather(*(add(log, n) for n in range(first, min(first + 256, count))))
        one_conversation(texts, 100)(log)

    return lambda log: asyncio.run(fill(log))


def long_results(texts, count):
    def fill(log):
        call = {"id": "c", "function": {"name": "read", "arguments": "{}"}}
        for n in range(count):
            result = {"role": "tool", "content": " ".join(texts[n % 1_000 :][:800])}
            asked, answered = corpus.alternating(texts[n : n + 2])
            calling = {"role": "assistant", "tool_calls": [call]}
            log.conversation("main", user="ann").extend([asked, calling, result, answered])

    return fill


def deep_forks(texts, depth):
    def fill(log):
        chat = log.conversation(user="ann")
        for n in range(depth):
            chat.extend(corpus.alternating(texts[2 * n : 2 * n + 2]))
            chat = chat.fork(id="main" if n == depth - 1 else None)

    return fill


def calls(log, where, question, word):
    chat, first = log.find("main"), log.find("main").history(1, after=0)[0].seq

    def turn():
        chat.prepare(question)
        return chat.add("assistant", "Yes.")

    def cold():
        with turnlog.open(where) as again:
            again.find("main").context()

    return {
        "prepare and add": turn,
        "context, with recall": lambda: chat.context(question),
        "cold open": cold,
        "history, newest 50": lambda: chat.history(50),
        "history, oldest 50": lambda: chat.history(50, after=0),
        "context at a past point": lambda: chat.context(at=chat.seq // 2),
        "audit, explained": lambda: (audit := chat.audit()).account(200) and audit.diff(),
        "sessions": lambda: log.sessions(20),
        "sessions of a user": lambda: log.sessions(20, user="ann"),
        "search": lambda: log.search(word),
        "search of a user": lambda: log.search(word, user="ann"),
        "usage": log.usage,
        "upkeep": log.upkeep,
        "quote the first message": lambda: chat.context("Is that so?", quote=first),
        "pin and unpin": lambda: chat.pin(first) or chat.unpin(first),
        "edit": lambda: chat.edit(chat.add("user", "A typo").seq, "Mended"),
        "retract": lambda: chat.retract(chat.add("user", "Oops").seq),
        "fork and delete": lambda: chat.fork().delete(),
    }


def commands(where, word):
    def run(*arguments):
        command = [sys.executable, "-m", "turnlog", *arguments, "--db", where]
        return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return {
        "`turnlog --help`": run("--help"),
        "`turnlog list --limit 20`": run("list", "--limit", "20"),
        "`turnlog show --limit 50`": run("show", "main", "--limit", "50"),
        "`turnlog context`": run("context", "main"),
        "`turnlog audit ID 1`": run("audit", "main", "1"),
        "`turnlog search --limit 20`": run("search", word, "--limit", "20"),
    }


def turn_memory(where, question):
    """The peak of a whole process that opens the store and takes one turn."""
    code = "import sys, turnlog; turnlog.open(sys.argv[1]).find('main').prepare(sys.argv[2])\n"
    code += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(subprocess.check_output([sys.executable, "-c", code, where, question])) / 1024


def routes(client, word):
    def get(path):
        return lambda: client.get(f"/api/{path}").raise_for_status()

    paths = ("conversations", "conversations/main", "conversations/main/messages")
    paths += ("conversations/main/requests", "conversations/main/requests/1")
    return {
        **{f"GET {path}": get(path) for path in paths},
        "GET search": get(f"search?query={word}"),
    }


def milliseconds(work, most):
    samples = []
    while len(samples) < most and sum(samples) < 1_000:
        began = perf_counter()
        work()
        samples.append(1_000 * (perf_counter() - began))
    return median(samples)


def measure(where, fill, question, word):
    with turnlog.open(where) as log:
        fill(log)
        found = {"once: views and index catch up": milliseconds(log.catch_up, 1)}
        found |= {
            name: milliseconds(do, 15) for name, do in calls(log, where, question, word).items()
        }
        found |= {name: milliseconds(do, 3) for name, do in commands(where, word).items()}
        found["peak memory of a turn, MiB"] = turn_memory(where, question)
        headers = {"authorization": f"Bearer {TOKEN}"}
        with TestClient(
            create_app(log, token=TOKEN), "http://127.0.0.1", headers=headers
        ) as client:
            found |= {name: milliseconds(do, 15) for name, do in routes(client, word).items()}
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide")
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes")
    parser.add_argument("--postgres", metavar="URL", help="in place of SQLite")
    given = parser.parse_args()
    english = [m["content"] for messages, _ in corpus.locomo() for m in messages]
    chinese = [m["content"] for talk in corpus.kdconv() for m in talk]
    in_english, in_chinese = (
        ("When did we go camping with the kids?", "camping"),
        ("故宫的门票多少钱？", "门票"),
    )
    shapes = [
        (100 / given.scale, "{:,} messages", one_conversation, english, in_english),
        (1_000_000, "{:,} messages", one_conversation, english, in_english),
        (100_000, "{:,} conversations", many_conversations, english, in_english),
        (100_000, "{:,} in Chinese", one_conversation, chinese, in_chinese),
        (500, "{:,} results of 100 kB", long_results, english, in_english),
        (200, "{:,} forks deep", deep_forks, english, in_english),
    ]
    columns = {}
    for full, title, shape, texts, asked in shapes:
        with ExitStack() as cleanup:
            if given.postgres:
                from benchmarks.postgres import own_schema

                where = cleanup.enter_context(own_schema(given.postgres))
            else:
                where = os.path.join(
                    cleanup.enter_context(tempfile.TemporaryDirectory(dir=".")), "log.db"
                )
            size = round(full * given.scale)
            print(title.format(size), file=sys.stderr)
            columns[title.format(size)] = measure(where, shape(texts, size), *asked)
    print(f"| Median, ms | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for name in next(iter(columns.values())):
        figures = (
            f"{c[name]:,.0f}" if c[name] >= 10 else f"{c[name]:.1f}" for c in columns.values()
        )
        print(f"| {name} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
