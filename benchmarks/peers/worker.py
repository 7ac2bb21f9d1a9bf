"""One contender's process. Each public method is a command, and returns its samples."""

import asyncio
import gc
import json
import random
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

import orjson

from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.workload import check, message

_SECONDS_A_ROUND = 0.25
_LOADED_AT_ONCE = 50_000


def _some(most):
    """Up to so many times, but a slow contender stops early."""
    deadline = perf_counter() + _SECONDS_A_ROUND
    for n in range(most):
        if n and perf_counter() > deadline:
            return
        yield n


class Worker:
    def __init__(self, kind, root):
        self._kind, self._root, self._store = kind, root, None

    async def warm_up(self):
        await self.seed(10)
        await self._store.read_all()
        gc.collect()
        gc.freeze()  # nobody should pay for scanning their own imports
        return [f"{package} {version(package)}" for package in self._kind.packages]

    async def seed(self, length, real=False):
        """A new store. Returns messages loaded a second."""
        await self.discard()
        self._store = self._kind(Path(tempfile.mkdtemp(dir=self._root)), real)
        await self._store.open()
        self._length, seconds = length, 1e-9
        for first in range(0, length, _LOADED_AT_ONCE):
            some = [message(n, real) for n in range(first, min(first + _LOADED_AT_ONCE, length))]
            began = perf_counter()
            await self._store.load(some)
            seconds += perf_counter() - began
        return [length / seconds]

    async def discard(self):
        if self._store:
            await self._store.close()
            shutil.rmtree(self._store.folder)
        self._store = None

    async def _reopen(self):
        """Returns when the opening began."""
        await self._store.close()
        self._store = self._kind(self._store.folder, self._store.real)
        began = perf_counter()
        await self._store.open()
        return began

    def _checked(self, began, context, length):
        milliseconds = 1000 * (perf_counter() - began)
        check(context, length, self._store.real)
        return milliseconds

    async def cold(self):
        return [
            self._checked(await self._reopen(), await self._store.context(), self._length)
            for _ in _some(10)
        ]

    async def warm(self):
        await self._store.context()
        return [
            self._checked(perf_counter(), await self._store.context(), self._length)
            for _ in _some(50)
        ]

    async def turns(self, count, all_of_them=False):
        samples = []
        for _ in range(count) if all_of_them else _some(count):
            question, reply = (message(self._length + n, self._store.real) for n in (0, 1))
            began = perf_counter()
            context = await self._store.turn(question, reply)
            samples.append(self._checked(began, context, self._length + 1))
            self._length += 2
        return samples

    async def read_all(self):
        began = await self._reopen()
        messages = await self._store.read_all()
        seconds = perf_counter() - began
        assert messages == [message(n) for n in range(self._length)]
        return [self._length / seconds]

    async def weigh(self):
        """Bytes a message, with the WAL folded in."""
        await self._store.close()
        size = sum(file.stat().st_size for file in self._store.folder.rglob("*"))
        await self._store.open()
        return [size / self._length]

    async def seed_many(self, conversations, length):
        await self.seed(0)
        history = [message(n) for n in range(length)]
        self._others = [await self._store.another(f"c{n}", history) for n in range(conversations)]
        self._length = length

    async def together(self, turns):
        """Turns a second, with every conversation at once."""
        said = [message(self._length + n) for n in range(2 * turns)]

        async def talk(turn):
            # Kept as bytes for the check, or the collector would be timed on our hoard of dicts.
            return [orjson.dumps(await turn(*said[n : n + 2])) for n in range(0, len(said), 2)]

        began = perf_counter()
        seen = await asyncio.gather(*map(talk, self._others))
        seconds = perf_counter() - began
        for contexts in seen:
            for n, context in enumerate(contexts):
                check(orjson.loads(context), self._length + 2 * n + 1, real=False)
        self._length += 2 * turns
        return [turns * len(self._others) / seconds]

    async def seed_sessions(self, count):
        await self.seed(0)
        self._names = [f"s{n:06}" for n in range(count)]
        step = 200 if self._kind.packages == ("turnlog",) else 1  # only set-up, and not timed
        for first in range(0, count - 20, step):
            names = self._names[first : min(first + step, count - 20)]
            await asyncio.gather(*(self._store.add_session(name, message(0)) for name in names))
        for name in self._names[-20:]:
            await self._store.add_session(name, message(0))
        began = perf_counter()
        await self._store.latest(20)
        return [1000 * (perf_counter() - began)]

    async def latest(self):
        samples = []
        for _ in _some(20):
            began = perf_counter()
            names = await self._store.latest(20)
            samples.append(1000 * (perf_counter() - began))
            assert names == self._names[:-21:-1]
        return samples

    async def audits(self):
        """turnlog only: a request from anywhere in the log, from a cold start."""
        samples, total = [], self._store.chat.request_count
        for n in random.choices(range(1, total + 1), k=20):
            began = await self._reopen()
            audit = self._store.chat.audit(n)
            samples.append(1000 * (perf_counter() - began))
            assert audit.verified
        return samples


async def serve(name, root):
    answers, sys.stdout = sys.stdout, sys.stderr  # a library's own prints must not mix in
    worker = Worker(CONTENDERS[name], root)
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print(json.dumps(await getattr(worker, command)(*arguments)), file=answers, flush=True)
    await worker.discard()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
