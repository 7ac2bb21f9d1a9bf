"""Timing turnlog on this machine, on a generated conversation or on a copy of the user's."""

import os
import random
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Annotated, Any

import typer

import turnlog
from turnlog.adapters.cli import output
from turnlog.adapters.cli.app import Env, Json, command

_RUNS = 200
_SECONDS_FOR_EACH = 2
_WORDS = (
    "order parcel invoice refund delivery address warranty repair account password lesson "
    "homework essay formula meeting schedule ticket flight hotel recipe garden weather music"
)


@command()
def bench(
    env: Env,
    id: Annotated[str | None, typer.Argument(help="One of yours; else a generated one.")] = None,
    messages: Annotated[int, typer.Option(min=2, help="How long a generated one is.")] = 10_000,
    json: Json = False,
) -> None:
    """Time turns, contexts and reads. It works on a temporary copy, in the current folder."""
    from tempfile import TemporaryDirectory

    policy = env.settings.policy if env.settings else None
    # Not in the temporary folder, which may be in memory, where a sync is free.
    with TemporaryDirectory(dir=".", prefix=".turnlog-bench-") as folder:
        file = os.path.join(folder, "bench.db")
        with turnlog.open(file) as log, output.progress_bar("Loading") as progress:
            own = env.find(id) if id else None
            chat = log.conversation(
                "bench",
                system=own.system if own else None,
                policy=policy or (own.policy if own else None),
            )
            said = _copied(own) if own else islice(_generated(), messages)
            while some := list(islice(said, 10_000)):
                chat.extend(some)
                if progress:
                    progress(chat.message_count, own.message_count if own else messages)
        rows = list(_measure(file))
    if json:
        output.print_json_array(rows)
    else:
        output.print_table(
            ("work", "runs", "p50 ms", "p99 ms"), (list(row.values()) for row in rows)
        )


def _measure(file: str) -> Iterator[dict[str, Any]]:
    with turnlog.open(file) as log:
        chat = log.find("bench")
        texts = [m.text for m in chat.history(500) if m.role == "user" and m.text.strip()] or [
            "Hello"
        ]
        rng = random.Random(0)

        def turn() -> None:
            chat.prepare(rng.choice(texts))
            chat.add("assistant", rng.choice(texts))

        yield _timed("first turn, with compaction and indexing", turn, runs=1)
        yield _timed("turn", turn)
        yield _timed("warm context", lambda: chat.context().messages)
        yield _timed("page of history", lambda: chat.history(50))
        yield _timed("audit", lambda: chat.audit(rng.randint(1, chat.request_count)))
        log.catch_up()
        yield _timed("search", lambda: log.search(rng.choice(texts)[:20]))

    def cold() -> None:
        with turnlog.open(file) as again:
            again.find("bench").context()

    yield _timed("cold open", cold)


def _timed(work: str, do: Callable[[], object], runs: int = _RUNS) -> dict[str, Any]:
    samples: list[float] = []
    while len(samples) < runs and sum(samples) < 1000 * _SECONDS_FOR_EACH:
        began = time.perf_counter()
        do()
        samples.append(round(1000 * (time.perf_counter() - began), 3))
    samples.sort()
    p50, p99 = (samples[len(samples) * share // 100] for share in (50, 99))
    return {"work": work, "runs": len(samples), "p50_ms": p50, "p99_ms": p99}


def _generated() -> Iterator[dict[str, Any]]:
    rng, words = random.Random(0), _WORDS.split()
    for n in count():
        text = " ".join(f"{word}{rng.randrange(200)}" for word in rng.choices(words, k=12))
        yield {"role": "assistant" if n % 2 else "user", "content": f"About the {text}."}


def _copied(chat: "turnlog.Conversation") -> Iterator[dict[str, Any]]:
    for message in chat.messages():
        if message.usable:
            yield {"role": message.role, "content": message.content, "speaker": message.speaker}
