"""The log and its views in PostgreSQL, for many servers."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar, cast
from zlib import crc32

import psycopg
from eventsourcing.persistence import PersistenceError, StoredEvent, Tracking
from eventsourcing.postgres import (
    PostgresAggregateRecorder,
    PostgresApplicationRecorder,
    PostgresDatastore,
    PostgresTrackingRecorder,
)
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row, tuple_row

from turnlog.adapters.stores.sql import (
    FORMAT,
    LOOKUP_TABLES,
    LOOKUPS,
    SqlStore,
    Taken,
    refuse_newer,
)
from turnlog.engine.errors import InvalidInput, StoreAway, StoreError
from turnlog.engine.log.store import Batch
from turnlog.projections.views import Database, View

T = TypeVar("T")

SCHEMA = "turnlog"
_CONNECTIONS = 16
_RECONNECT_SECONDS = 30
_TYPES = {str: "TEXT", int: "BIGINT", float: "DOUBLE PRECISION", bytes: "BYTEA", bool: "BOOLEAN"}
_TABLES = {"events", "tracking", "views", "format", *LOOKUP_TABLES}


class _Session:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._run(sql, parameters, tuple_row)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        return self._run(sql, parameters, dict_row)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.connection.cursor().executemany(_dialect(sql), map(_storable, rows))

    def _run(self, sql: str, parameters: Sequence[Any], rows: Any) -> list[Any]:
        cursor = self.connection.cursor(row_factory=rows, binary=True)
        cursor.execute(_dialect(sql), _storable(parameters))
        return cursor.fetchall() if cursor.description else []


class PostgresStore(SqlStore):
    """Everything is in one schema, `turnlog` unless the URL has `?schema=NAME`."""

    position_column = "notification_id"
    state_column = "state"
    state_parameter = "?"
    read_only = False

    def __init__(self, url: str) -> None:
        super().__init__()
        settings, self.schema = _read_url(url)
        self._password = str(settings.get("password") or "")
        self.path = f"PostgreSQL database {settings.get('dbname', '')!r}"
        self._datastore = PostgresDatastore(
            *("", "", "", "", ""),
            schema=self.schema,
            originator_id_type="text",
            max_overflow=_CONNECTIONS,
            connect_timeout=2,
            # A server that freezes inside an append must not keep the table's lock for good.
            idle_in_transaction_session_timeout=60,
        )
        options = f"{settings.get('options', '')} -c search_path={self.schema}"
        settings = {"connect_timeout": 10, **settings, "options": options.strip()}
        self._datastore.pool.kwargs = {**settings, "row_factory": dict_row}
        try:
            # Directly, because the pool would hide why it cannot connect.
            with self._translated(), psycopg.connect(autocommit=True, **settings) as connection:
                self._set_up(_Session(connection))
        except BaseException:
            self.close()
            raise

    def _set_up(self, db: _Session) -> None:
        # A lock of the session: the recorders create their tables on connections of their own.
        db.execute("SELECT pg_advisory_lock(?)", (self._lock_id(""),))
        sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = ?"
        tables = {name for (name,) in db.execute(sql, (self.schema,))}
        if tables and "format" not in tables:
            raise StoreError(f"the schema {self.schema} of {self.path} is not a turnlog store")
        for (found,) in db.execute("SELECT version FROM format") if tables else ():
            refuse_newer(found, self.path)
        if not tables:
            with db.connection.transaction():
                if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self.schema,)):
                    db.execute(f"CREATE SCHEMA {self.schema}")
                db.execute(f"CREATE TABLE format AS SELECT {FORMAT} AS version")
        self._events = PostgresApplicationRecorder(self._datastore, events_table_name="events")
        self._snapshots = PostgresAggregateRecorder(self._datastore, events_table_name="snapshots")
        self._tracking = PostgresTrackingRecorder(self._datastore, tracking_table_name="tracking")
        if not tables >= _TABLES:
            self.lookups_missing = "events" in tables and not tables >= set(LOOKUP_TABLES)
            for recorder in (self._events, self._snapshots, self._tracking):
                recorder.create_table()
            with db.connection.transaction():
                for statement in LOOKUPS:
                    db.execute(statement.format(clustered=""))
                db.execute("DELETE FROM views")

    def _lock_id(self, name: str) -> int:
        return crc32(f"turnlog {self.schema} {name}".encode())

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, PersistenceError) as raised:
            error = raised if isinstance(raised, psycopg.Error) else raised.__cause__ or raised
            if isinstance(error, psycopg.errors.UniqueViolation):
                raise Taken(str(error)) from None
            message = " ".join(str(error).partition("\nLINE")[0].split())
            if self._password:
                message = message.replace(self._password, "***")
            state = getattr(error, "sqlstate", None) or "08"
            lost = isinstance(error, psycopg.OperationalError) and state[:2] in ("08", "57")
            raise (StoreAway if lost else StoreError)(f"{self.path}: {message}") from None

    def riding_out(self, work: Callable[[], T]) -> T:
        """Try again while the server is away, as it is during a restart."""
        deadline, wait = time.monotonic() + _RECONNECT_SECONDS, 0.0
        while True:
            try:
                return work()
            except StoreAway:
                if self._datastore.pool.closed or time.monotonic() > deadline:
                    raise
            time.sleep(wait)
            wait = min(wait + 0.05, 0.5)

    @contextmanager
    def _connected(self) -> Iterator[_Session]:
        with self._translated(), self._datastore.pool.connection() as connection:
            yield _Session(connection)

    def select(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        def once() -> list[Any]:
            with self._connected() as db:
                return db.execute(sql, parameters)

        return self.riding_out(once)

    def append_all(self, batches: Sequence[Batch]) -> bool:
        attempts = 0

        def attempt() -> bool:
            nonlocal attempts
            attempts += 1
            # Only a commit whose answer was lost can conflict with itself. At any other time,
            # equal bytes are another writer's: an event with no text has no salt.
            landed = SqlStore.append_all(self, batches)
            return landed or (attempts > 1 and all(map(self._is_stored, batches)))

        return self.riding_out(attempt)

    def _is_stored(self, batch: Batch) -> bool:
        last = batch.rows[-1]
        return self.read(batch.stream, last[0] - 1, last[0]) == [last]

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._connected() as db:
            yield db

    @contextmanager
    def writing(self, view: str = "") -> Iterator[Database]:
        with self._connected() as db, db.connection.transaction():
            if view:
                db.execute("SELECT pg_advisory_xact_lock(?)", (self._lock_id(view),))
            yield db

    def record(self, db: Database, events: list[StoredEvent], snapshots: list[StoredEvent]) -> None:
        connection = cast(_Session, db).connection
        if events:  # this takes the table's lock, so that positions are in the order of commits
            self._events._insert_stored_events(connection.cursor(), events)
        if snapshots:
            self._snapshots._insert_stored_events(connection.cursor(), snapshots)

    def track(self, db: Database, view: str, position: int) -> None:
        cursor = cast(_Session, db).connection.cursor()
        self._tracking._insert_tracking(cursor, Tracking(view, position))

    def has_table(self, db: Database, name: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = ?"
        return bool(db.execute(sql, (self.schema, name)))

    def create_tables(self, db: Database, view: View) -> None:
        for name, table in view.tables.items():
            columns = "".join(
                f'"{column}" {_TYPES[kind]}, ' for column, kind in table.columns.items()
            )
            key = ", ".join(f'"{column}"' for column in ("stream", *table.key))
            db.execute(f'CREATE TABLE "{name}" (stream TEXT, {columns}PRIMARY KEY ({key}))')
            for index in table.indexes:
                db.execute(f"""CREATE INDEX ON "{name}" ("{'", "'.join(index)}")""")
        if view.indexes_text:
            db.execute("DROP TABLE IF EXISTS search_terms")
            db.execute(
                "CREATE TABLE search_terms "
                '(term TEXT COLLATE "C", id BIGINT, PRIMARY KEY (term, id))'
            )
            db.execute("CREATE INDEX ON search_terms USING brin (id)")

    def add_terms(self, db: Database, rows: Sequence[tuple[int, str]]) -> None:
        db.execute(
            "INSERT INTO search_terms SELECT term, id FROM unnest(?::bigint[], ?::text[]) "
            "AS given (id, terms), string_to_table(terms, ' ') AS term ORDER BY 1, 2",
            ([id for id, _ in rows], [terms for _, terms in rows]),
        )

    def remove_terms(self, db: Database, first: int, last: int) -> None:
        db.execute("DELETE FROM search_terms WHERE id BETWEEN ? AND ?", (first, last))

    def find_terms(
        self, db: Database, terms: Sequence[str], first: int, last: int, limit: int
    ) -> list[int]:
        rarest, *others = sorted(terms, key=len, reverse=True)  # a guess: the longest
        also = " AND EXISTS (SELECT 1 FROM search_terms o WHERE o.term = ? AND o.id = s.id)"
        rows = db.execute(
            "SELECT id FROM search_terms s WHERE term = ? AND id BETWEEN ? AND ?"
            f"{also * len(others)} ORDER BY id DESC LIMIT ?",
            (rarest, first, last, *others, limit),
        )
        return [id for (id,) in rows]

    def scrub(self) -> None:
        """Frees the old row versions for reuse. docs/operation.md says what may remain."""
        sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = ?"
        for (table,) in self.select(sql, (self.schema,)):
            self.select(f'VACUUM "{table}"')

    def close(self) -> None:
        self._datastore.close()


def _read_url(url: str) -> tuple[dict[str, Any], str]:
    schema = re.search(r"(?<=[?&])schema=([^&]*)&?", url)
    if schema and not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema[1]):
        raise InvalidInput("the URL's schema must be a plain lower-case name")
    try:
        settings = conninfo_to_dict(url.replace(schema[0], "").rstrip("?&") if schema else url)
    except psycopg.Error:  # its message may quote the password
        raise InvalidInput(
            "the PostgreSQL URL cannot be read; check its form and escapes"
        ) from None
    return settings, schema[1] if schema else SCHEMA


@lru_cache(512)
def _dialect(sql: str) -> bytes:
    """From `?` to psycopg's `%s`, outside quotes."""
    return re.sub(
        r"'[^']*'|\"[^\"]*\"|(\?)", lambda m: "%s" if m[1] else m[0], sql.replace("%", "%%")
    ).encode()


def _storable(parameters: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold NUL. Events are bytes, and keep it; a view's copy cannot."""
    return [value.replace("\0", "\ufffd") if type(value) is str else value for value in parameters]
