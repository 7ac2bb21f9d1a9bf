"""The default store: the log and its views in one SQLite file."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, cast

from eventsourcing.persistence import StoredEvent, Tracking
from eventsourcing.sqlite import (
    SQLiteAggregateRecorder,
    SQLiteApplicationRecorder,
    SQLiteDatastore,
    SQLiteTrackingRecorder,
)

from turnlog.adapters.stores.sql import FORMAT, LOOKUP_TABLES, LOOKUPS, SqlStore, refuse_newer
from turnlog.adapters.stores.sqlite_file import BUSY_SECONDS, Session, SqliteFile
from turnlog.engine.errors import StoreError
from turnlog.projections.views import Database, View

_APPLICATION_ID = int.from_bytes(b"TLOG")
_TABLES = {"events", "tracking", "views", *LOOKUP_TABLES}
# Stored as text, so that SQL's JSON functions and Datasette can read it.
_AS_TEXT = "VALUES (?, ?, ?, CAST(? AS TEXT))"


class _Recorders:
    """eventsourcing's recorders, driven on our connections: its pool costs more than a query."""

    def __init__(self, path: str) -> None:
        datastore = SQLiteDatastore(path, originator_id_type="text")
        self.events = SQLiteApplicationRecorder(datastore, "events")
        self.events.insert_events_statement = f"INSERT INTO events {_AS_TEXT}"
        self.snapshots = SQLiteAggregateRecorder(datastore, "snapshots")
        self.snapshots.insert_events_statement = f"INSERT OR REPLACE INTO snapshots {_AS_TEXT}"
        self.tracking = SQLiteTrackingRecorder(datastore)


class SqliteStore(SqlStore):
    position_column = "rowid"
    state_column = "CAST(state AS BLOB)"
    state_parameter = "CAST(? AS TEXT)"

    def __init__(self, path: str, create: bool = True) -> None:
        super().__init__()
        self.path = os.path.abspath(os.path.expanduser(path))
        writable = os.access(self.path, os.W_OK) and os.access(os.path.dirname(self.path), os.W_OK)
        if not writable and not os.path.exists(self.path):
            if not create:
                raise StoreError(f"there is no store at {self.path}")
            create_private(self.path)
            writable = True
        self.read_only = not writable
        self._file = SqliteFile(self.path, self.read_only)
        self.select = self._file.select  # type: ignore[method-assign]
        try:
            self._check_format()
        except BaseException:
            self.close()
            raise

    def select(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._file.select(sql, parameters)

    def _check_format(self) -> None:
        tables = self._tables()
        if not self.read_only and not tables >= _TABLES:
            self._file.use_wal()
            with self.writing() as db:
                self._create(db)

    def _tables(self) -> set[str]:
        with self.reading() as db:
            application = db.execute("PRAGMA application_id")[0][0]
            found = db.execute("PRAGMA user_version")[0][0]
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        if application != _APPLICATION_ID and (tables or self.read_only):
            raise StoreError(f"{self.path} is not a turnlog store")
        refuse_newer(found, self.path)
        return tables

    def _create(self, db: Session) -> None:
        self.lookups_missing = self.has_table(db, "events") and not all(
            self.has_table(db, table) for table in LOOKUP_TABLES
        )
        for recorder in vars(self._recorders).values():
            for statement in recorder.create_table_statements:
                db.execute(statement)
        for statement in LOOKUPS:
            db.execute(statement.format(clustered=" WITHOUT ROWID"))
        db.execute("DELETE FROM views")  # their positions may be gone: each is built again
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {FORMAT}")

    @cached_property
    def _recorders(self) -> _Recorders:
        return _Recorders(self.path)

    def reading(self) -> Session:
        return Session(self._file, writes=False)

    def writing(self, view: str = "") -> Session:
        return Session(self._file, writes=True)

    def record(self, db: Database, events: list[StoredEvent], snapshots: list[StoredEvent]) -> None:
        cursor = _cursor(db)
        # The base class's way inserts all at once. We have no use for each row's position.
        SQLiteAggregateRecorder._insert_events(self._recorders.events, cursor, events)
        if snapshots:
            self._recorders.snapshots._insert_events(cursor, snapshots)

    def track(self, db: Database, view: str, position: int) -> None:
        self._recorders.tracking._insert_tracking(_cursor(db), Tracking(view, position))

    def has_table(self, db: Database, name: str) -> bool:
        return bool(
            db.execute("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", (name,))
        )

    def create_tables(self, db: Database, view: View) -> None:
        import sqlite_utils  # slow to import, and needed only when a view is first made

        connection = cast(Session, db).connection
        tables = sqlite_utils.Database(connection, recursive_triggers=False, execute_plugins=False)
        for name, table in view.tables.items():
            columns: dict[str, Any] = {"stream": str, **table.columns}
            created = tables.create_table(name, columns, pk=("stream", *table.key))
            for index in table.indexes:
                created.create_index(index)
        if view.indexes_text:
            db.execute("DROP TABLE IF EXISTS search_terms")
            db.execute(
                "CREATE VIRTUAL TABLE search_terms USING "
                "fts5(terms, tokenize = ascii, detail = none, columnsize = 0)"
            )

    def add_terms(self, db: Database, rows: Sequence[tuple[int, str]]) -> None:
        db.execute_many("INSERT OR REPLACE INTO search_terms (rowid, terms) VALUES (?, ?)", rows)

    def remove_terms(self, db: Database, first: int, last: int) -> None:
        db.execute("DELETE FROM search_terms WHERE rowid BETWEEN ? AND ?", (first, last))

    def find_terms(
        self, db: Database, terms: Sequence[str], first: int, last: int, limit: int
    ) -> list[int]:
        rows = db.execute(
            "SELECT rowid FROM search_terms WHERE search_terms MATCH ? AND rowid BETWEEN ? AND ? "
            "ORDER BY rowid DESC LIMIT ?",
            (" ".join(f'"{term}"' for term in terms), first, last, limit),
        )
        return [id for (id,) in rows]

    def scrub(self) -> None:
        """Old text lingers in the index's segments, in free space and in the WAL."""
        with self.writing() as db:
            if self.has_table(db, "search_terms"):
                db.execute("INSERT INTO search_terms (search_terms) VALUES ('rebuild')")
        with self._file.write_lock, closing(self._file.take()) as connection:
            try:
                self._file.set_for_writing(connection)
                connection.execute("VACUUM")
                self._empty_wal(connection)
            except sqlite3.Error as error:
                raise self._file.translate(error) from error

    def _empty_wal(self, connection: Any) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while time.monotonic() < deadline:
            # TRUNCATE takes the write lock itself, and has nothing left to copy.
            copied = self._file.checkpoint(connection)
            if copied and not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                return
            time.sleep(0.05)
        raise StoreError(
            f"the text is erased, but a reader keeps an old copy alive in {self.path}-wal; "
            "close it and run the purge again"
        )

    def close(self) -> None:
        self._file.close()


def create_private(path: str) -> None:
    """SQLite gives its other files the mode of this one."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise StoreError(f"cannot create {path}: {error.strerror}") from None


def _cursor(db: Database) -> Any:
    return cast(Session, db).connection.cursor()
