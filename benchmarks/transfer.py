"""Import, export, search and rebuild: the time and peak memory of the real commands, on SQLite.

    python -m benchmarks.transfer [--quick] [--messages N ...]

The messages are generated from a seed: 5 to 60 words each, from a vocabulary of 30,000 with Zipf's
frequencies. Every step is a process of its own, so its time includes starting Python.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from itertools import accumulate, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aou"]
WORDS = ["".join(syllables) for syllables in islice(product(SYLLABLES, repeat=3), 30_000)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
SHORT = 20


def write_file(path, messages, per_conversation):
    """A message at a time: on Linux, a child's peak memory starts from its parent's."""
    chance = random.Random(1)
    with open(path, "w") as file:
        for _ in range(messages // per_conversation):
            file.write('{"messages": [')
            for n in range(per_conversation):
                words = chance.choices(WORDS, cum_weights=WEIGHTS, k=chance.randint(5, 60))
                message = {"role": "assistant" if n % 2 else "user", "content": " ".join(words)}
                file.write(("," if n else "") + json.dumps(message))
            file.write("]}\n")


def measure(arguments, output):
    """Seconds, and peak resident megabytes."""
    command = [sys.executable, "-m", "turnlog", *map(str, arguments)]
    with open(output, "wb") as out:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed: {output.read_bytes()[-500:]}")
    return seconds, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def steps(folder):
    """Each step's name, arguments and output file, and whether it handles every message."""
    store, other = ("--db", folder / "log.db"), ("--db", folder / "other.db")
    file, events, out = folder / "in.jsonl", folder / "events.jsonl", folder / "out"

    def search(*words):
        return "search", " ".join(words), "--limit", 20, *store

    yield "Import OpenAI JSONL", ("import", file, *store), out, True
    yield "Import it again", ("import", file, *store), out, True
    yield "Export OpenAI JSONL", ("export", *store), out, True
    yield "Export Markdown", ("export", "--format", "markdown", *store), out, True
    yield "Export raw events", ("export", "--format", "events", *store), events, True
    yield "Import raw events", ("import", events, *other), out, True
    yield "First search, which builds the index", search(WORDS[5_000]), out, True
    yield "Search for a rare word", search(WORDS[20_000]), out, False
    yield "Search for two common words", search(*WORDS[:2]), out, False
    yield "Rebuild", ("rebuild", *store), out, True


def run(messages, per_conversation):
    with TemporaryDirectory(prefix="turnlog-") as name:
        folder = Path(name)
        write_file(folder / "in.jsonl", messages, per_conversation)
        for step, arguments, output, is_whole in steps(folder):
            seconds, megabytes = measure(arguments, output)
            rate = f"{messages / seconds:,.0f}" if is_whole else ""
            print(
                f"| {messages:,} | {messages // per_conversation:,} | {step} "
                f"| {seconds:.2f} | {rate} | {megabytes:.0f} |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="2,000 messages, to see that it runs")
    parser.add_argument("--messages", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    print("| Messages | Conversations | Step | Seconds | Messages a second | Peak MB |")
    print("|---:|---:|---|---:|---:|---:|")
    for messages in [2_000] if options.quick else options.messages:
        run(messages, SHORT)
        run(messages, messages)


if __name__ == "__main__":
    main()
