"""The recorders on our own SQLite connections: eventsourcing's pool costs more than a query."""

import sqlite3
from collections.abc import Sequence
from typing import Any, cast

from eventsourcing.persistence import StoredEvent, Tracking
from eventsourcing.sqlite import (
    SQLiteAggregateRecorder,
    SQLiteApplicationRecorder,
    SQLiteDatastore,
    SQLiteTrackingRecorder,
)

from turnlog.adapters.stores.database import StreamRow

# Stored as text, so that SQL's JSON functions and Datasette can read it.
_AS_TEXT = "VALUES (?, ?, ?, CAST(? AS TEXT))"


class _Inserting(SQLiteAggregateRecorder):
    def insert_on(self, connection: sqlite3.Connection, rows: Sequence[StreamRow]) -> None:
        events = [StoredEvent(*row) for row in rows]
        self._insert_events(cast(Any, connection), events)


class _Events(_Inserting):
    """Not an application recorder, which would insert one by one to learn each row's position."""

    def __init__(self, datastore: SQLiteDatastore) -> None:
        super().__init__(datastore, "events")
        tables = SQLiteApplicationRecorder(datastore, "events")
        self.create_table_statements = tables.create_table_statements
        self.insert_events_statement = f"INSERT INTO events {_AS_TEXT}"


class _Snapshots(_Inserting):
    def __init__(self, datastore: SQLiteDatastore) -> None:
        super().__init__(datastore, "snapshots")
        self.insert_events_statement = f"INSERT OR REPLACE INTO snapshots {_AS_TEXT}"


class _Tracking(SQLiteTrackingRecorder):
    def track_on(self, connection: sqlite3.Connection, view: str, position: int) -> None:
        # Without RETURNING, which SQLite has only from 3.35. The write lock makes it needless.
        upsert = self.insert_tracking_statement.partition(" RETURNING ")[0]
        connection.execute(upsert, vars(Tracking(view, position)))


class Recorders:
    def __init__(self, path: str) -> None:
        datastore = SQLiteDatastore(path, originator_id_type="text")
        self.events = _Events(datastore)
        self.snapshots = _Snapshots(datastore)
        self.tracking = _Tracking(datastore)

    def create_statements(self) -> list[str]:
        recorders = (self.events, self.snapshots, self.tracking)
        return [statement for each in recorders for statement in each.create_table_statements]
