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
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from types import TracebackType
from typing import Any
from urllib.parse import quote

from turnlog.adapters.stores.database import Taken
from turnlog.adapters.stores.sqlite_pool import Pool
from turnlog.adapters.stores.sqlite_wal import mark_wal, refuse_foreign_wal
from turnlog.engine.concurrency.forking import ForkSafe
from turnlog.engine.log.store import PAGE_BYTES
from turnlog.engine.model.errors import DiskFull, InvalidInput, StoreError

BUSY_SECONDS = 60

# Small, because a sync that grows the WAL costs twice one that overwrites it.
_WAL_BYTES = 2**20
_WAITS_FOR_A_REWRITE = 30
_SECONDS_BETWEEN_CHECKS = 0.02
_SETTINGS = (
    "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 0; "
    "PRAGMA fullfsync = ON; "  # without it, macOS leaves a synced write in the drive's cache
    "PRAGMA secure_delete = ON; "  # so that no old row waits in free space for a purge to find
    f"PRAGMA journal_size_limit = {_WAL_BYTES};"
)


class Transaction:
    """One borrowed connection. As a context manager, it is one transaction."""

    __slots__ = ("_file", "_keep", "_writes", "connection")

    def __init__(self, file: SqliteFile, writes: bool, keep: bool = True) -> None:
        self._file, self._writes, self._keep = file, writes, keep

    def __enter__(self) -> Transaction:
        file = self._file
        if self._writes:
            file.write_lock.acquire()  # threads queue here, which is fairer than SQLite's polling
        connection = None
        try:
            self.connection = connection = file.take(to_write=self._writes)
            if not self._keep:  # its pages must stay in memory
                connection.executescript("PRAGMA cache_spill = OFF; PRAGMA temp_store = MEMORY")
            file.begin_writing(connection) if self._writes else connection.execute("BEGIN")
        except BaseException as error:
            self._release(connection)
            if isinstance(error, sqlite3.Error):
                raise file.translate(error) from error
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        file, connection = self._file, self.connection
        try:
            if error is None and self._keep:
                connection.commit()
                if self._writes:
                    file.after_commit(connection)
        except sqlite3.Error as failure:
            error = failure
        finally:
            if connection.in_transaction:
                with suppress(sqlite3.Error):
                    connection.rollback()
            self._release(connection)
        if isinstance(error, sqlite3.Error):
            raise file.translate(error) from error

    def _release(self, connection: sqlite3.Connection | None) -> None:
        if connection:
            if not self._keep:
                with suppress(sqlite3.Error):
                    connection.executescript("PRAGMA cache_spill = ON; PRAGMA temp_store = DEFAULT")
            self._file.pool.give_back(connection)
        if self._writes:
            self._file.write_lock.release()

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.connection.execute(sql, parameters).fetchall()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        return _as_dicts(self.connection.execute(sql, parameters))

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.connection.executemany(sql, rows)


class SqliteFile(ForkSafe):
    """SQLite goes on writing to a file that was deleted or replaced, so each commit checks.

    A read checks only every few milliseconds, since all that it risks is an answer that old.
    """

    def __init__(self, path: str, read_only: bool) -> None:
        self.path, self.read_only = path, read_only
        self.write_lock = threading.Lock()
        self.pool = Pool(path, self._connect)
        self._wal_path = f"{path}-wal"
        self._identity = _identity(path)
        self._wal_identity: int | None = None
        self._next_check = self._next_wal_check = 0.0
        self._is_lost = False
        self._reading_uri = f"file:{quote(os.fsencode(path))}?mode=ro"
        if read_only and not os.path.exists(f"{path}-shm"):
            self._reading_uri += "&immutable=1"  # nobody has it open, and we may not make its index
        self.follow_forks()

    def _connect(self, only_to_read: bool = False) -> sqlite3.Connection:
        self._check_identity()
        refuse_foreign_wal(self.path, self._wal_path)
        uri = self._reading_uri
        if not (self.read_only or only_to_read):
            uri = uri.replace("?mode=ro", "?mode=rw")
        connection = sqlite3.connect(
            uri, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            connection.executescript(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        if not self._wal_identity:
            self._wal_identity = _identity(self._wal_path)
            mark_wal(self._wal_path, self._wal_identity, self._identity)
        return connection

    def take(self, to_write: bool = False) -> sqlite3.Connection:
        if to_write or self._is_lost or time.monotonic() > self._next_check:
            self._check_identity()
        return self.pool.take()

    def _check_identity(self, connection: sqlite3.Connection | None = None) -> None:
        if self._is_lost or _identity(self.path) != self._identity:
            raise self._lost(connection)
        self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    @contextmanager
    def connected(self, only_to_read: bool = False) -> Iterator[sqlite3.Connection]:
        """A connection whose settings may be changed, since it is closed afterwards."""
        try:
            # Holding one of the pool's makes a fork wait, and keeps the WAL in place.
            pooled = self.take()
            try:
                with closing(self._connect(only_to_read)) as connection:
                    yield connection
            finally:
                self.pool.give_back(pooled)
        except sqlite3.Error as error:
            raise self.translate(error) from error

    def select(self, sql: str, parameters: Sequence[Any] = (), paged: bool = False) -> list[Any]:
        try:
            connection = self.take()
            try:
                cursor = connection.execute(sql, parameters)
                return _page(cursor) if paged else cursor.fetchall()
            finally:
                self.pool.give_back(connection)
        except sqlite3.Error as error:
            raise self.translate(error) from error

    def query(self, sql: str, parameters: Sequence[Any]) -> list[dict[str, Any]]:
        with self.connected(only_to_read=True) as connection:
            try:
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH can make a file
                connection.execute("BEGIN")  # in which VACUUM INTO is refused too
                return _as_dicts(connection.execute(sql, parameters))
            except sqlite3.Error as error:
                if _code(error).startswith("SQLITE_READONLY"):
                    raise InvalidInput("a query only reads; nothing was changed") from None
                raise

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

    def begin_writing(self, connection: sqlite3.Connection) -> None:
        """A purge that must rewrite a large file is waited for far longer than another program."""
        for waits_left in reversed(range(_WAITS_FOR_A_REWRITE)):
            try:
                connection.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                is_busy = _code(error).startswith("SQLITE_BUSY")
                if not (is_busy and waits_left and self.select("SELECT 1 FROM unscrubbed LIMIT 1")):
                    raise

    def after_commit(self, connection: sqlite3.Connection) -> None:
        """Raises if the commit went to a file that is no longer there."""
        self._check_identity(connection)
        if (size := self._wal_size()) is None:
            raise self._lost(connection)
        # A reset cuts the WAL back to its limit, so a larger file means that one is due.
        if size > _WAL_BYTES:
            with suppress(sqlite3.Error, StoreError):  # the commit stands; the next will try again
                self.checkpoint(connection)

    def _wal_size(self) -> int | None:
        """None if it is no longer our WAL.

        After a `stat`, Linux gives a file's next write an exact time, which costs that sync 40%
        more. So most commits only open it. SQLite has no lock on it that closing could drop.
        """
        try:
            descriptor = os.open(self._wal_path, os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            if (now := time.monotonic()) > self._next_wal_check:
                self._next_wal_check = now + _SECONDS_BETWEEN_CHECKS
                found = os.fstat(descriptor).st_ino
                if not self._wal_identity:
                    self._wal_identity = found
                    mark_wal(self._wal_path, found, self._identity)
                if found != self._wal_identity:
                    return None
            return os.lseek(descriptor, 0, os.SEEK_END)
        finally:
            os.close(descriptor)

    def checkpoint(self, connection: sqlite3.Connection) -> bool:
        """Returns whether all of the WAL is now in the file."""
        other = self.take()
        try:
            connection.execute("BEGIN IMMEDIATE")
            _, frames, copied = other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        finally:
            connection.rollback()
            self.pool.give_back(other)
        return bool(frames == copied >= 0)

    def _lost(self, connection: sqlite3.Connection | None = None) -> StoreError:
        """Our WAL would be applied to whatever file has the path now, and corrupt it.

        So it is emptied into the file that it belongs to, which may only have been renamed.
        """
        self._is_lost = True
        if self._wal_identity and _identity(self._wal_path) == self._wal_identity:
            with suppress(sqlite3.Error), self.pool.idle_connection() as idle:
                if own := connection or idle:
                    own.execute("PRAGMA busy_timeout = 1000")
                    own.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            for path in (f"{self.path}-shm", self._wal_path):
                with suppress(OSError):
                    os.unlink(path)
        return StoreError(f"{self.path} was deleted or replaced while it was open; open it again")

    def translate(self, error: sqlite3.Error) -> Exception:
        code = _code(error)
        if code in ("SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_UNIQUE"):
            return Taken(str(error))
        if code == "SQLITE_NOTADB":
            return StoreError(f"{self.path} is not a turnlog store")
        if code.startswith("SQLITE_BUSY"):
            return StoreError(f"another program has held {self.path} for over {BUSY_SECONDS} s")
        if code.startswith("SQLITE_READONLY"):
            return StoreError(f"{self.path} is read-only; nothing was written")
        if code == "SQLITE_FULL" or code.startswith("SQLITE_IOERR"):
            return DiskFull(f"{self.path}: {error}; is the disk full? What was stored is safe")
        return StoreError(f"{self.path}: {error}")

    def before_fork(self) -> None:
        """A child cannot use a connection that it inherits, nor safely open another beside it."""
        self._leave_if_replaced()
        if self.pool.pause():
            self._wal_identity = None  # the last connection to close removes the WAL

    def after_fork_in_parent(self) -> None:
        self.pool.resume()

    def after_fork_in_child(self) -> None:
        self.write_lock = threading.Lock()
        self.pool.start_in_child()

    def _leave_if_replaced(self) -> None:
        if not (self.pool.is_closed or self._is_lost) and _identity(self.path) != self._identity:
            self._lost()

    def close(self) -> None:
        self._leave_if_replaced()
        self.pool.close()


def _identity(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _code(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", "")


def _page(cursor: sqlite3.Cursor) -> list[Any]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += len(row[-1])
        if size >= PAGE_BYTES:
            cursor.close()
            break
    return rows


def _as_dicts(cursor: sqlite3.Cursor) -> list[dict[str, Any]]:
    names = [column[0] for column in cursor.description or ()]
    return [dict(zip(names, row, strict=True)) for row in cursor]
