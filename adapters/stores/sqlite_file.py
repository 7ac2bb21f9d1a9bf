"""Connections to one SQLite file: durable commits, and checkpoints that are safe on every version.

SQLite up to 3.51.2 can lose commits if one connection resets the WAL while another checkpoints
it. So nothing here checkpoints automatically. A checkpoint runs while we hold the write lock,
where no connection, in any process, can reset the WAL under it.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any
from urllib.parse import quote

from turnlog.adapters.stores.sql import Taken
from turnlog.engine.errors import StoreError

BUSY_SECONDS = 60
# Small, because a sync that grows the WAL costs twice one that overwrites it.
_WAL_BYTES = 2**20
_COMMITS_BETWEEN_LOOKS = 8
_IDLE_CONNECTIONS = 8


class Connection(sqlite3.Connection):
    is_set_for_writing = False


class Session:
    """One borrowed connection. As a context manager, it is one transaction."""

    __slots__ = ("_file", "_writes", "connection")

    def __init__(self, file: SqliteFile, writes: bool) -> None:
        self._file, self._writes = file, writes

    def __enter__(self) -> Session:
        file = self._file
        if self._writes:
            file.write_lock.acquire()  # threads queue here, which is fairer than SQLite's polling
        try:
            self.connection = connection = file.take()
            if self._writes and not connection.is_set_for_writing:
                file.set_for_writing(connection)
            connection.execute("BEGIN IMMEDIATE" if self._writes else "BEGIN")
        except BaseException as error:
            if self._writes:
                file.write_lock.release()
            if isinstance(error, sqlite3.Error):
                raise file.translate(error) from error
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        file, connection = self._file, self.connection
        try:
            if error is None:
                connection.commit()
                if self._writes:
                    file.after_commit(connection)
        except sqlite3.Error as failure:
            error = failure
        finally:
            if connection.in_transaction:
                with suppress(sqlite3.Error):
                    connection.rollback()
            file.give_back(connection)
            if self._writes:
                file.write_lock.release()
        if isinstance(error, sqlite3.Error):
            raise file.translate(error) from error

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.connection.execute(sql, parameters).fetchall()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        cursor = self.connection.execute(sql, parameters)
        names = [column[0] for column in cursor.description or ()]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.connection.executemany(sql, rows)


class SqliteFile:
    def __init__(self, path: str, read_only: bool) -> None:
        self.path, self.read_only = path, read_only
        self.write_lock = threading.Lock()
        self._idle: list[Connection] = []
        self._closed = False
        self._commits = self._changes = 0
        self._uri = f"file:{quote(path)}?mode={'ro' if read_only else 'rw'}"
        if read_only and not os.path.exists(f"{path}-shm"):
            self._uri += "&immutable=1"  # nobody has it open, and we may not make the WAL's index

    def take(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            if self._closed:
                raise StoreError(f"{self.path} has been closed") from None
        return sqlite3.connect(
            self._uri,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            factory=Connection,
            uri=True,
        )

    def give_back(self, connection: Connection) -> None:
        if self._closed or len(self._idle) >= _IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle.append(connection)

    def select(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            connection = self.take()
            try:
                return connection.execute(sql, parameters).fetchall()
            finally:
                self.give_back(connection)
        except sqlite3.Error as error:
            raise self.translate(error) from error

    def set_for_writing(self, connection: Connection) -> None:
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 0; "
            f"PRAGMA journal_size_limit = {_WAL_BYTES}"
        )
        connection.is_set_for_writing = True

    def use_wal(self) -> None:
        # This pragma does not wait for a lock, as other statements do.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.select("PRAGMA journal_mode = WAL")
                return
            except StoreError as error:
                if "locked" not in str(error.__cause__) or time.monotonic() > deadline:
                    raise
            time.sleep(0.01)

    def after_commit(self, connection: Connection) -> None:
        """A reset cuts the WAL back to its limit, so a larger file means that one is due."""
        self._commits += 1
        changes, self._changes = connection.total_changes - self._changes, connection.total_changes
        if self._commits % _COMMITS_BETWEEN_LOOKS and 0 <= changes < 100:
            return
        with suppress(sqlite3.Error, OSError):  # the commit stands, and the next will try again
            if os.stat(f"{self.path}-wal").st_size > _WAL_BYTES:
                self.checkpoint(connection)

    def checkpoint(self, connection: Connection) -> bool:
        """Returns whether all of the WAL is now in the file."""
        other = self.take()
        connection.execute("BEGIN IMMEDIATE")
        try:
            _, frames, copied = other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        finally:
            connection.rollback()
            self._idle.insert(0, other)
        return bool(frames == copied >= 0)

    def translate(self, error: sqlite3.Error) -> Exception:
        name = getattr(error, "sqlite_errorname", "")
        if name in ("SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_UNIQUE"):
            return Taken(str(error))
        if name == "SQLITE_NOTADB":
            return StoreError(f"{self.path} is not a turnlog store")
        if name.startswith("SQLITE_BUSY"):
            return StoreError(f"another program has held {self.path} for over {BUSY_SECONDS} s")
        if name.startswith("SQLITE_READONLY"):
            return StoreError(f"{self.path} is read-only; nothing was written")
        if name == "SQLITE_FULL" or name.startswith("SQLITE_IOERR"):
            return StoreError(f"{self.path}: {error}; is the disk full? What was stored is safe")
        return StoreError(f"{self.path}: {error}")

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()
