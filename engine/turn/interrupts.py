"""Telling this process's running turns of an interrupt, whichever process wrote it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from turnlog.engine.concurrency.forking import ForkSafe
from turnlog.engine.concurrency.wakeup import Loop
from turnlog.engine.log.store import LAST_SEQ, Store, scan
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import StoreError

POLL_SECONDS = 0.05
_STOPPING = (e.TurnInterrupted.type, e.ConversationDeleted.type, e.ConversationEnded.type)
_IDLE_POLLS = 100
_EVENTS_READ_AGAIN = 1_000


class InterruptPoller(ForkSafe):
    """One thread reads the log for interrupts, however many turns are running."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._closed = False
        self._start_afresh()
        self.follow_forks()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[str, Callable[[int], None]] = {}
        self._poked = threading.Event()
        self._thread: threading.Thread | None = None
        self._new: dict[str, int] = {}

    after_fork_in_child = _start_afresh

    @contextmanager
    def listening(self, stream: str, turn: int, stop: Callable[[], object]) -> Iterator[None]:
        """Call `stop` on this event loop if the turn is interrupted, or its conversation closed."""
        loop = Loop()

        def heard(seq: int) -> None:
            if seq > turn:
                loop.call_soon(stop)

        with self._lock:
            self._listeners[stream], self._new[stream] = heard, turn
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._run, name="turnlog-interrupts", daemon=True
                )
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                if self._listeners.get(stream) is heard:
                    del self._listeners[stream]
                    self._new.pop(stream, None)

    def poke(self) -> None:
        """Look now, and not at the next poll."""
        self._poked.set()

    def stop_all(self) -> None:
        for listener in list(self._listeners.values()):
            listener(LAST_SEQ)

    def close(self) -> None:
        self._closed, thread = True, self._thread
        self.poke()
        if thread:
            thread.join()

    def _run(self) -> None:
        position, idle = None, 0
        while True:
            self._poked.wait(POLL_SECONDS)
            self._poked.clear()
            with self._lock:
                idle = 0 if self._listeners else idle + 1
                if self._closed or idle > _IDLE_POLLS:
                    self._thread = None
                    return
            with suppress(StoreError):  # each turn's own next write will report it
                position = None if idle else self._poll(position)

    def _poll(self, position: int | None) -> int:
        now = self._store.position()
        if position is not None and now < position:  # the store has gone back
            position = max(now - _EVENTS_READ_AGAIN, 0)
        heard = [] if position in (None, now) else list(scan(self._store, position or 0, _STOPPING))
        found = [(row.stream, row.seq) for row in heard]
        # A new listener may have missed what came between its turn's start and this poll.
        for stream, turn in self._new.copy().items():
            found += [(stream, row[0]) for row in self._store.read(stream, turn, types=_STOPPING)]
            with self._lock:
                if self._new.get(stream) == turn:
                    del self._new[stream]
        for stream, seq in found:
            if listener := self._listeners.get(stream):
                listener(seq)
        return now
