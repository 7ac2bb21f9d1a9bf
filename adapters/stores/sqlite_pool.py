"""A few SQLite connections that threads share, and that can all be closed for a fork."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turnlog.engine.model.errors import StoreError

_IDLE_CONNECTIONS = 8
_SECONDS_TO_PAUSE = 10


class Pool:
    def __init__(self, path: str, connect: Callable[[], sqlite3.Connection]) -> None:
        self._path, self._connect = path, connect
        self._idle: list[sqlite3.Connection] = []
        self._borrowers: list[int] = []  # a thread's id for each connection that it holds
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._is_paused = False
        self._refusal: str | None = None

    @property
    def is_closed(self) -> bool:
        return self._refusal is not None

    def take(self) -> sqlite3.Connection:
        thread = threading.get_ident()
        with self._lock:
            # One that holds a connection may need a second before it can give the first back.
            while self._is_paused and thread not in self._borrowers:
                self._changed.wait()
            if self._refusal:
                raise StoreError(f"{self._path} {self._refusal}")
            self._borrowers.append(thread)
            if self._idle:
                return self._idle.pop()
        try:
            return self._connect()
        except BaseException:
            self.give_back(None)
            raise

    def give_back(self, connection: sqlite3.Connection | None) -> None:
        """On the thread that took it."""
        with self._lock:
            if connection and (self._refusal or len(self._idle) >= _IDLE_CONNECTIONS):
                connection.close()
            elif connection:
                self._idle.append(connection)
            self._borrowers.remove(threading.get_ident())
            if self._is_paused:
                self._changed.notify_all()

    @contextmanager
    def idle_connection(self) -> Iterator[sqlite3.Connection | None]:
        """One that is open already, if there is any."""
        with self._lock:
            yield self._idle[-1] if self._idle else None

    def pause(self) -> bool:
        """Close every connection, and hand out none until `resume`. False if one stays in use."""
        with self._lock:
            self._is_paused = True
            if threading.get_ident() in self._borrowers:
                return False
            if not self._changed.wait_for(lambda: not self._borrowers, _SECONDS_TO_PAUSE):
                return False
            self._close_idle()
            return True

    def resume(self) -> None:
        with self._lock:
            self._is_paused = False
            self._changed.notify_all()

    def start_in_child(self) -> None:
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._is_paused = False
        if self._borrowers or self._idle:
            self._refusal = "was in the middle of a transaction when this process was forked"
            self._inherited, self._idle = self._idle, []  # closing them could upset the parent

    def close(self) -> None:
        with self._lock:
            self._refusal = "has been closed"
            self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
