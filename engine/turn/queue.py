"""One process's turns on one conversation wait for each other, in the order that they came."""

import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager

from turnlog.engine.concurrency.forking import ForkSafe
from turnlog.engine.concurrency.wakeup import Loop
from turnlog.engine.model.errors import LimitExceeded
from turnlog.engine.model.limits import MAX_WAITING_TURNS


class TurnQueue(ForkSafe):
    """It works across threads and event loops."""

    def __init__(self) -> None:
        self._start_afresh()
        self.follow_forks()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[Hashable, deque[Callable[[], None]]] = {}

    after_fork_in_child = _start_afresh

    @property
    def is_empty(self) -> bool:
        return not self._lines

    @asynccontextmanager
    async def in_line(self, conversation: Hashable) -> AsyncIterator[None]:
        loop = Loop()
        is_first = loop.new_event()

        def call_up() -> None:
            loop.call_soon(is_first.set)

        with self._lock:
            line = self._lines.setdefault(conversation, deque())
            if len(line) > MAX_WAITING_TURNS:
                raise LimitExceeded(f"{MAX_WAITING_TURNS:,} turns are already waiting; try later")
            line.append(call_up)
            waits = len(line) > 1
        try:
            if waits:
                await is_first.wait()
            yield
        finally:
            with self._lock:
                line.remove(call_up)
                if line:
                    line[0]()
                else:
                    del self._lines[conversation]
