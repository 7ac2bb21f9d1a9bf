"""Saving the text of the replies that are streaming, so that a crash loses at most a second."""

import threading
import time
from contextlib import suppress
from typing import Protocol
from weakref import WeakSet

from turnlog.engine.concurrency.forking import ForkSafe
from turnlog.engine.decide.lease import SAVE_SECONDS
from turnlog.engine.model.errors import TurnlogError


class Streaming(Protocol):
    def save(self) -> None: ...


class ReplySaver(ForkSafe):
    """One thread serves every call, sync or async. A call that its client drops is let go."""

    def __init__(self) -> None:
        self._start_afresh()
        self.follow_forks()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._calls: WeakSet[Streaming] = WeakSet()
        self._is_running = False

    after_fork_in_child = _start_afresh

    def add(self, call: Streaming) -> None:
        with self._lock:
            self._calls.add(call)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="turnlog-saver", daemon=True).start()

    def remove(self, call: Streaming) -> None:
        with self._lock:
            self._calls.discard(call)

    def _run(self) -> None:
        while True:
            time.sleep(SAVE_SECONDS / 2)
            if not self._save_all():
                return

    def _save_all(self) -> bool:
        with self._lock:
            calls = list(self._calls)
            self._is_running = bool(calls)
        for call in calls:
            with suppress(TurnlogError):  # the write that ends the call will report it
                call.save()
        return bool(calls)
