"""The measurements. One worker runs at a time, in shuffled rounds, so that drift hits all alike."""

import json
import os
import random
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise

from benchmarks.peers.contenders import CONTENDERS

_QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENHANDS_SUPPRESS_BANNER": "1",
    "DO_NOT_TRACK": "1",
    "LOG_LEVEL": "ERROR",
}
SECTIONS = ("latency", "together", "real", "sessions", "disk", "bulk", "imports")


class Run:
    """`samples[work][contender]` is a list of measurements."""

    def __init__(self, pythons, root, quick):
        self._pythons, self._root, self._quick = pythons, root, quick
        self.samples = defaultdict(lambda: defaultdict(list))
        self._environment = {**os.environ, **_QUIET}
        self._workers = {
            name: subprocess.Popen(
                [python, "-m", "benchmarks.peers.worker", name, root],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                text=True,
            )
            for name, python in pythons.items()
        }
        self.versions = [found for name in pythons for found in self._ask(name, "warm_up")]

    def close(self):
        for worker in self._workers.values():
            worker.communicate()

    def _ask(self, name, *command, work=None):
        worker = self._workers[name]
        print(json.dumps(command), file=worker.stdin, flush=True)
        if not (answer := worker.stdout.readline()):
            sys.exit(f"{name} failed in {command}")
        if work:
            self.samples[work][name] += json.loads(answer)
        return json.loads(answer)

    def _among(self, *names):
        return [name for name in names or self._workers if name in self._workers]

    def _talkers(self):
        return [name for name in self._workers if name != "openhands"]

    def _rounds(self, names, count):
        for seed in range(1 if self._quick else count):
            yield from random.Random(seed).sample(names, len(names))

    def latency(self, lengths):
        for length in lengths:
            names = [name for name in self._talkers() if length <= CONTENDERS[name].longest]
            for name in names:
                self._ask(name, "seed", length)
            os.sync()  # or the first to be timed pays for flushing everyone's load
            for name in self._rounds(names, 7):
                self._ask(name, "cold", work=f"cold open, ms, {length:,}")
                self._ask(name, "warm", work=f"warm context, ms, {length:,}")
            for name in self._rounds(names, 7):
                self._ask(name, "turns", min(length // 10, 60), work=f"turn, ms, {length:,}")

    def together(self):
        names = self._among("turnlog", "openai-agents")
        for name in names:
            self._ask(name, "seed_many", 64, 100)
        for name in self._rounds(names, 7):
            self._ask(name, "together", 2 if self._quick else 10, work="64 at once, turns/s")

    def real(self):
        names = self._among("turnlog", "openai-agents", "llamaindex")
        length = 2_000 if self._quick else 100_000
        for name in names:
            self._ask(name, "seed", length, True)
            self._ask(name, "turns", 1, work="first turn after loading real text, ms")
        for name in self._rounds(names, 10):
            self._ask(name, "turns", 100, not self._quick, work="turn on real text, ms")

    def sessions(self):
        for count, names in ((10_000, self._among("turnlog", "adk")), (100_000, ["turnlog"])):
            size = count // 100 if self._quick else count
            for name in names:
                self._ask(name, "seed_sessions", size, work=f"first listing, ms, {count:,}")
            for name in self._rounds(names, 5):
                self._ask(name, "latest", work=f"latest 20 sessions, ms, {count:,}")

    def disk(self):
        for real, names in (
            (False, self._among("turnlog", "sqlite3", "openai-agents")),
            (True, ["turnlog"]),
        ):
            for name in names:
                self._ask(name, "seed", 0, real)
                for done, turns in pairwise((0, 1_000, 10_000)):
                    self._ask(name, "turns", (turns - done) // (50 if self._quick else 1), True)
                    what = "bytes a message" + ", real text" * real
                    self._ask(name, "weigh", work=f"{what}, {turns:,} turns")
            for name in self._rounds(["turnlog"] * (not real), 5):
                self._ask(name, "cold", work="cold open after 10,000 turns, ms")
                self._ask(name, "audits", work="any past request, from cold, ms")

    def bulk(self):
        for name in self._rounds(self._among(), 5):
            length = 500 if self._quick or name == "openhands" else 10_000
            self._ask(name, "seed", length, work="bulk load, messages/s")
            self._ask(name, "read_all", work="full replay, messages/s")

    def imports(self):
        for n, name in enumerate(self._rounds(self._among(), 7)):
            code = (
                f"from time import perf_counter as now; FILE = {f'{self._root}/{n}.db'!r}\n"
                f"began = now(); {CONTENDERS[name].imports}; print(now() - began)"
            )
            printed = subprocess.check_output(
                [self._pythons[name], "-c", code], env=self._environment
            )
            self.samples["import, ms"][name].append(1000 * float(printed))
