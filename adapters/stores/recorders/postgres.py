"""The recorders on PostgreSQL, with nothing kept in a session, so that a pooler can share one."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import psycopg
from eventsourcing.persistence import Tracking
from eventsourcing.postgres import (
    PostgresAggregateRecorder,
    PostgresApplicationRecorder,
    PostgresDatastore,
    PostgresTrackingRecorder,
)
from psycopg.rows import dict_row
from psycopg.sql import SQL, Identifier

from turnlog.adapters.stores.database import StreamRow

_CONNECTIONS = 16

# In binary arrays: the recorder's composite type goes as text, which doubles an image.
_INSERT = SQL(
    "INSERT INTO {}.{} (originator_id, originator_version, topic, state) "
    "SELECT * FROM unnest(%b::text[], %b::bigint[], %b::text[], %b::bytea[])"
)


class _Datastore(PostgresDatastore):
    def __init__(self, schema: str) -> None:
        self._process = os.getpid()
        super().__init__(
            *("", "", "", "", ""),
            schema=schema,
            originator_id_type="text",
            max_overflow=_CONNECTIONS,
            connect_timeout=2,
        )

    def after_connect_func(self) -> Callable[[psycopg.Connection[Any]], None]:
        def leave_session_alone(connection: psycopg.Connection[Any]) -> None:
            connection.autocommit = True

        return leave_session_alone

    def register_type_adapters(self) -> None:
        """We use no composite type."""

    def __del__(self) -> None:
        if os.getpid() == self._process:  # in a forked child, the connections are the parent's
            super().__del__()


class _Inserting(PostgresAggregateRecorder):
    def insert_on(self, connection: psycopg.Connection[Any], rows: Sequence[StreamRow]) -> None:
        """The caller orders appends. The recorder's table lock would conflict with vacuum."""
        insert = _INSERT.format(*map(Identifier, (self.datastore.schema, self.events_table_name)))
        connection.execute(insert, list(map(list, zip(*rows, strict=True))))


class _Events(_Inserting, PostgresApplicationRecorder):
    pass


class _Tracking(PostgresTrackingRecorder):
    def track_on(self, connection: psycopg.Connection[Any], view: str, position: int) -> None:
        self._insert_tracking(connection.cursor(row_factory=dict_row), Tracking(view, position))


class Recorders:
    """`pool` connects when it is first used."""

    def __init__(self, settings: Mapping[str, Any], schema: str) -> None:
        datastore = _Datastore(schema)
        self.pool = datastore.pool
        self.pool.kwargs = dict(settings)
        self.events = _Events(datastore, events_table_name="events")
        self.snapshots = _Inserting(datastore, events_table_name="snapshots")
        self.tracking = _Tracking(datastore, tracking_table_name="tracking")

    def create_statements(self) -> list[str]:
        recorders = (self.events, self.snapshots, self.tracking)
        every = (sql.as_string() for each in recorders for sql in each.sql_create_statements)
        return [statement for statement in every if "IF NOT EXISTS" in statement]
