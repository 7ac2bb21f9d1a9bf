"""The log in SQL: all that SQLite and PostgreSQL do alike."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from eventsourcing.persistence import StoredEvent

from turnlog.engine.errors import StoreError
from turnlog.engine.events import ConversationStarted, MessagesWithdrawn
from turnlog.engine.log.codec import Row
from turnlog.engine.log.store import LAST_SEQ, Batch, Erasure, LogRow, Types
from turnlog.projections.views import Database, View

T = TypeVar("T")

FORMAT = 1
LOOKUP_TABLES = ("snapshots", "names", "message_keys")
LOOKUPS = (
    "CREATE TABLE IF NOT EXISTS names (name TEXT NOT NULL, generation BIGINT NOT NULL, "
    "stream TEXT NOT NULL UNIQUE, PRIMARY KEY (name, generation)){clustered}",
    "CREATE TABLE IF NOT EXISTS message_keys (stream TEXT NOT NULL, key TEXT NOT NULL, "
    "seq BIGINT NOT NULL, PRIMARY KEY (stream, key)){clustered}",
    "CREATE TABLE IF NOT EXISTS views (name TEXT PRIMARY KEY, version BIGINT NOT NULL, "
    "tables TEXT NOT NULL){clustered}",
    "CREATE INDEX IF NOT EXISTS events_withdrawn ON events (originator_id, originator_version) "
    f"WHERE topic = '{MessagesWithdrawn.type}'",
)
_SEQS_PER_QUERY = 500


class Taken(Exception):
    """A unique constraint refused a row."""


class SqlStore(ABC):
    """Implements the `Store` and `ViewStore` ports, on eventsourcing's recorders and tables."""

    path: str
    """How errors name the store."""
    read_only: bool
    position_column: str
    state_column: str
    state_parameter: str
    lookups_missing = False
    """Whether opening found a lookup table dropped, and made it again empty."""

    def __init__(self) -> None:
        self.process = os.getpid()

    def require_same_process(self) -> None:
        if os.getpid() != self.process:
            raise StoreError("a log cannot be used after os.fork(); open it in each process")

    @abstractmethod
    def select(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def reading(self) -> AbstractContextManager[Database]: ...

    @abstractmethod
    def writing(self, view: str = "") -> AbstractContextManager[Database]:
        """Raises `Taken` if a unique constraint fails."""

    @abstractmethod
    def record(self, db: Database, events: list[StoredEvent], snapshots: list[StoredEvent]) -> None:
        """Hand events and snapshots to the recorders, inside a transaction."""

    @abstractmethod
    def track(self, db: Database, view: str, position: int) -> None: ...

    @abstractmethod
    def create_tables(self, db: Database, view: View) -> None: ...

    @abstractmethod
    def has_table(self, db: Database, name: str) -> bool: ...

    @abstractmethod
    def add_terms(self, db: Database, rows: Sequence[tuple[int, str]]) -> None: ...

    @abstractmethod
    def remove_terms(self, db: Database, first: int, last: int) -> None: ...

    @abstractmethod
    def find_terms(
        self, db: Database, terms: Sequence[str], first: int, last: int, limit: int
    ) -> list[int]: ...

    @abstractmethod
    def scrub(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def riding_out(self, work: Callable[[], T]) -> T:
        return work()

    def append(self, batches: Sequence[Batch]) -> list[bool]:
        if self.append_all(batches):
            return [True] * len(batches)
        # A conflict is rare, so worth no savepoints: find out whose it was.
        return [len(batches) > 1 and self.append_all([batch]) for batch in batches]

    def append_all(self, batches: Sequence[Batch]) -> bool:
        self.require_same_process()
        try:
            with self.writing() as db:
                self._insert(db, batches)
        except Taken:
            return False
        return True

    def _insert(self, db: Database, batches: Sequence[Batch]) -> None:
        events = [StoredEvent(batch.stream, *row) for batch in batches for row in batch.rows]
        self.record(db, events, [snapshot for batch in batches for snapshot in _snapshots(batch)])
        for batch in batches:
            self._insert_lookups(db, batch)

    def _insert_lookups(self, db: Database, batch: Batch) -> None:
        if batch.name:
            db.execute("INSERT INTO names VALUES (?, ?, ?)", (*batch.name, batch.stream))
        if batch.keys:
            rows = [(batch.stream, *key) for key in batch.keys]
            db.execute_many("INSERT INTO message_keys VALUES (?, ?, ?)", rows)

    def replace_lookups(self, batch: Batch, through: int) -> None:
        stream = (batch.stream,)
        with self.writing() as db:
            db.execute("DELETE FROM names WHERE stream = ?", stream)
            db.execute("DELETE FROM message_keys WHERE stream = ? AND seq <= ?", (*stream, through))
            db.execute(
                "DELETE FROM snapshots WHERE originator_id = ? AND originator_version <= ?",
                (*stream, through),
            )
            self.record(db, [], _snapshots(batch))
            self._insert_lookups(db, batch)

    def read(
        self,
        stream: str,
        after: int = 0,
        through: int = LAST_SEQ,
        limit: int = LAST_SEQ,
        types: Types = (),
        backwards: bool = False,
    ) -> list[Row]:
        sql = _read_sql(self.state_column, types, backwards)
        return self.select(sql, (stream, after, through, limit))

    def read_each(self, stream: str, seqs: Sequence[int]) -> list[Row]:
        if len(seqs) == 1:
            return self.read(stream, seqs[0] - 1, seqs[0])
        rows: list[Row] = []
        remaining = iter(seqs)
        while some := list(islice(remaining, _SEQS_PER_QUERY)):
            rows += self.select(
                f"SELECT originator_version, topic, {self.state_column} FROM events "
                f"WHERE originator_id = ? AND originator_version IN ({','.join('?' * len(some))})",
                (stream, *some),
            )
        return rows

    def read_log(
        self, after: int, limit: int, types: Types = (), through: int | None = None
    ) -> list[LogRow]:
        position = self.position_column
        rows = self.select(
            f"SELECT {position}, originator_id, originator_version, topic, {self.state_column} "
            f"FROM events WHERE {position} > ? AND {position} <= ?{_of_types(types)} "
            f"ORDER BY {position} LIMIT ?",
            (after, LAST_SEQ if through is None else through, limit),
        )
        return list(map(LogRow._make, rows))

    def position(self) -> int:
        return self.select(f"SELECT MAX({self.position_column}) FROM events")[0][0] or 0

    def streams(self) -> Iterator[str]:
        sql, stream = "SELECT MIN(originator_id) FROM events WHERE originator_id > ?", ""
        while stream := self.select(sql, (stream,))[0][0]:
            yield stream

    def snapshot(self, stream: str, through: int) -> tuple[int, bytes] | None:
        rows = self.select(
            f"SELECT originator_version, {self.state_column} FROM snapshots "
            "WHERE originator_id = ? AND originator_version <= ? "
            "ORDER BY originator_version DESC LIMIT 1",
            (stream, through),
        )
        return (rows[0][0], rows[0][1] or b"") if rows else None

    def find_name(self, name: str, generation: int | None = None) -> tuple[int, str] | None:
        self.require_same_process()
        rows = self.select(
            "SELECT generation, stream FROM names WHERE name = ? AND generation BETWEEN ? AND ? "
            "ORDER BY generation DESC LIMIT 1",
            (name, generation or 1, generation or LAST_SEQ),
        )
        return rows[0] if rows else None

    def find_key(self, stream: str, key: str) -> int | None:
        rows = self.select(
            "SELECT seq FROM message_keys WHERE stream = ? AND key = ?", (stream, key)
        )
        return rows[0][0] if rows else None

    def erase(self, erasures: Sequence[Erasure]) -> bool:
        update = (
            f"UPDATE events SET state = {self.state_parameter} "
            "WHERE originator_id = ? AND originator_version = ?"
        )
        try:
            with self.writing() as db:
                self._insert(db, [erasure.batch for erasure in erasures])
                for erasure in erasures:
                    stream, rows = erasure.batch.stream, iter(erasure.rows)
                    while some := list(islice(rows, _SEQS_PER_QUERY)):
                        db.execute_many(update, [(data, stream, seq) for seq, _, data in some])
                        self._erase_lookups(db, stream, some)
        except Taken:
            return False
        return True

    def _erase_lookups(self, db: Database, stream: str, rows: list[Row]) -> None:
        seqs = ",".join(str(seq) for seq, _, _ in rows)
        db.execute(f"DELETE FROM message_keys WHERE stream = ? AND seq IN ({seqs})", (stream,))
        if any(kind == ConversationStarted.type for _, kind, _ in rows):
            db.execute("DELETE FROM names WHERE stream = ?", (stream,))

    def view_position(self, db: Database, view: View) -> int | None:
        rows = db.execute(
            "SELECT COALESCE(notification_id, 0) FROM views LEFT JOIN tracking "
            "ON application_name = name WHERE name = ? AND version = ?",
            (view.name, view.version),
        )
        return rows[0][0] if rows else None

    def advance(self, db: Database, view: View, position: int) -> None:
        self.track(db, view.name, position)

    def reset(self, db: Database, view: View) -> None:
        owned = dict(db.execute("SELECT name, tables FROM views"))
        own = owned.pop(view.name, "").split()
        others = {table.lower() for tables in owned.values() for table in tables.split()}
        for table in view.tables:
            is_ours = table in own or view.built_in
            if table.lower() in others or (not is_ours and self.has_table(db, table)):
                raise StoreError(f"the view {view.name} cannot have the table {table}: it is taken")
        for table in {*own, *view.tables}:
            db.execute(f'DROP TABLE IF EXISTS "{table}"')
        db.execute("DELETE FROM tracking WHERE application_name = ?", (view.name,))
        db.execute("DELETE FROM views WHERE name = ?", (view.name,))
        db.execute(
            "INSERT INTO views VALUES (?, ?, ?)", (view.name, view.version, " ".join(view.tables))
        )
        self.create_tables(db, view)

    def forget_in_views(self, streams: Sequence[str], known: Sequence[str]) -> None:
        """Remove purged streams' rows from the views that this process cannot run.

        Such a view makes them again, as they now read, when it reaches the purge.
        """
        for name, tables in self.select("SELECT name, tables FROM views"):
            if name in known:
                continue
            with self.writing(name) as db:
                present = [table for table in tables.split() if self.has_table(db, table)]
                for table in present:
                    db.execute_many(
                        f'DELETE FROM "{table}" WHERE stream = ?', [(s,) for s in streams]
                    )


def refuse_newer(found: int, where: str) -> None:
    if found > FORMAT:
        raise StoreError(
            f"{where} is in format {found}, and this turnlog reads up to {FORMAT}; upgrade turnlog"
        )


def _snapshots(batch: Batch) -> list[StoredEvent]:
    return [StoredEvent(batch.stream, seq, "state", data) for seq, data in batch.snapshots]


@cache
def _of_types(types: Types) -> str:
    # Spelled out, and not bound, so that the planner can use a partial index. They are our own.
    if len(types) == 1:
        return f" AND topic = '{types[0]}'"
    return f" AND topic IN {types!r}" if types else ""


@cache
def _read_sql(state: str, types: Types, backwards: bool) -> str:
    return (
        f"SELECT originator_version, topic, {state} FROM events WHERE originator_id = ? "
        f"AND originator_version > ? AND originator_version <= ?{_of_types(types)} "
        f"ORDER BY originator_version{' DESC' if backwards else ''} LIMIT ?"
    )
