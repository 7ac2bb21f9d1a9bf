"""The log and its views in PostgreSQL, for many servers.

Nothing outlasts a transaction: no setting, lock or prepared statement. So a pooler such as
PgBouncer may give each transaction another session.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, TypeVar, cast
from zlib import crc32

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row, tuple_row

from turnlog.adapters.stores import migrations
from turnlog.adapters.stores.database import StreamRow, Taken
from turnlog.adapters.stores.recorders.postgres import Recorders
from turnlog.adapters.stores.sql import SqlStore
from turnlog.engine.concurrency.forking import ForkSafe
from turnlog.engine.log.store import PAGE_BYTES, Link, RowBatch
from turnlog.engine.model.errors import InvalidInput, StoreAway, StoreError
from turnlog.projections.views import Database, View

T = TypeVar("T")

SCHEMA = "turnlog"
_RECONNECT_SECONDS = 30
_TYPES = {str: "TEXT", int: "BIGINT", float: "DOUBLE PRECISION", bytes: "BYTEA", bool: "BOOLEAN"}
_LARGE_ROW_BYTES = 16 * 2**10

_inherited: list[Recorders] = []
"""In a forked child, the parent's connections. Closing one would close it for the parent too."""


class _Transaction:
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


class PostgresStore(SqlStore, ForkSafe):
    """Everything is in one schema, `turnlog` unless the URL has `?schema=NAME`."""

    position_column = "notification_id"
    state_column = "COALESCE(state, '')"
    state_parameter = "?"
    read_only = False

    def __init__(self, url: str) -> None:
        settings, self.schema = _read_url(url)
        self.prefix = f"{self.schema}."
        self._settings = {"connect_timeout": 10, **settings, "prepare_threshold": None}
        self._password = str(settings.get("password") or "")
        self.path = f"PostgreSQL database {settings.get('dbname', '')!r}"
        self._recorders = Recorders(self._settings, self.schema)
        self._is_closed = False
        # Directly, because the pool would hide why it cannot connect.
        with self._translated(), psycopg.connect(autocommit=True, **self._settings) as connection:
            self._set_up(connection)
        self.follow_forks()

    def _set_up(self, connection: psycopg.Connection[Any]) -> None:
        with self._transaction(connection, None) as db:
            found, tables = self._format(db)
        if found < migrations.FORMAT or not tables >= migrations.TABLES:
            with self._transaction(connection, "") as db:
                self._migrate(db)

    def _format(self, db: Database) -> tuple[int, set[str]]:
        """Its number, 0 for an empty schema, and the tables that are there."""
        sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = ?"
        tables = {name for (name,) in db.execute(sql, (self.schema,))}
        if tables and "format" not in tables:
            raise StoreError(f"the schema {self.schema} of {self.path} is not a turnlog store")
        found = db.execute("SELECT MAX(version) FROM format")[0][0] if tables else 0
        migrations.refuse_newer(found, self.path)
        return found, tables

    def _migrate(self, db: Database) -> None:
        found, tables = self._format(db)  # again: another process may have been quicker
        if found == migrations.FORMAT and tables >= migrations.TABLES:
            return
        self.lookups_missing = "events" in tables and migrations.lacks_lookups(found, tables)
        self.upgraded = 0 < found < migrations.FORMAT
        if not tables:
            if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self.schema,)):
                db.execute(f"CREATE SCHEMA {self.schema}")
            db.execute("CREATE TABLE format AS SELECT 0 AS version")
        migrations.make_missing_tables(db, tables, self._recorders.create_statements())
        for step in migrations.steps_after(found):
            step(self, db)
        db.execute("UPDATE format SET version = ?", (migrations.FORMAT,))

    @contextmanager
    def _transaction(
        self, connection: psycopg.Connection[Any], lock: str | None, keep: bool = True
    ) -> Iterator[_Transaction]:
        """With no `lock`, it only reads. The log's lock puts positions in the order of commits."""
        begin = [
            "BEGIN ISOLATION LEVEL READ COMMITTED" + (" READ ONLY" if lock is None else ""),
            f"SET LOCAL search_path = {self.schema}",
        ]
        if lock is not None:
            # A server that freezes inside a write must not keep the lock for good.
            begin.append("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            key = crc32(f"turnlog {self.schema} {lock}".encode())
            begin.append(f"SELECT pg_advisory_xact_lock({key})")
        try:
            connection.execute("; ".join(begin).encode())
            yield _Transaction(connection)
            if lock is not None and keep:
                connection.commit()
        finally:
            with suppress(psycopg.Error):
                connection.rollback()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.UniqueViolation as error:
            raise Taken(str(error)) from None
        except psycopg.Error as error:
            message = " ".join(str(error).partition("\nLINE")[0].split())
            if self._password:
                message = message.replace(self._password, "***")
            state = error.sqlstate or "08"
            lost = isinstance(error, psycopg.OperationalError) and state[:2] in ("08", "57")
            raise (StoreAway if lost else StoreError)(f"{self.path}: {message}") from None

    def riding_out(self, work: Callable[[], T]) -> T:
        """Try again while the server is away, as it is during a restart."""
        deadline, wait = time.monotonic() + _RECONNECT_SECONDS, 0.0
        while True:
            try:
                return work()
            except StoreAway:
                if time.monotonic() > deadline:
                    raise
            time.sleep(wait)
            wait = min(wait + 0.05, 0.5)

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Any]]:
        if self._is_closed:
            raise StoreError(f"{self.path} has been closed")
        pool = self._recorders.pool
        with self._translated():
            if pool.closed:
                pool.open()
            with pool.connection() as connection:
                yield connection

    def select(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        def once() -> list[Any]:
            with self._connected() as connection:
                return _Transaction(connection).execute(sql, parameters)

        return self.riding_out(once)

    def select_page(
        self, columns: str, where: str, order: str, parameters: Sequence[Any]
    ) -> list[Any]:
        """Summing sizes in SQL would slow every read, so it is done only where a row is large."""
        source = f"FROM {self.prefix}events WHERE {where} ORDER BY {order} LIMIT ?"
        if_small = f"CASE WHEN octet_length(state) < {_LARGE_ROW_BYTES} THEN state END"
        rows = self.select(f"SELECT {columns}, {if_small} {source}", parameters)
        if all(row[-1] is not None for row in rows):
            return rows
        size = "COALESCE(octet_length(state), 0)"
        return self.select(
            f"SELECT {columns}, {self.state_column} FROM (SELECT {columns}, state, "
            f"SUM({size}) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - {size} AS before "
            f"{source}) AS page WHERE before < {PAGE_BYTES} ORDER BY {order}",
            parameters,
        )

    def query(self, sql: str, parameters: Sequence[Any]) -> list[dict[str, Any]]:
        with self.reading() as db:
            try:
                return db.query(sql, parameters)
            except psycopg.errors.ReadOnlySqlTransaction:
                raise InvalidInput("a query only reads; nothing was changed") from None

    def append_all(self, batches: Sequence[RowBatch]) -> bool:
        attempts = 0

        def attempt() -> bool:
            nonlocal attempts
            attempts += 1
            # Only a commit whose answer was lost can conflict with itself. At any other time,
            # equal bytes are another writer's: an event with no text has no salt.
            landed = SqlStore.append_all(self, batches)
            return landed or (attempts > 1 and all(map(self._is_stored, batches)))

        return self.riding_out(attempt)

    def _is_stored(self, batch: RowBatch) -> bool:
        last = batch.rows[-1]
        return self.read_each(batch.stream, [last[0]]) == [last]

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._connected() as connection, self._transaction(connection, None) as db:
            yield db

    @contextmanager
    def writing(self, view: str = "", keep: bool = True) -> Iterator[Database]:
        with self._connected() as connection, self._transaction(connection, view, keep) as db:
            yield db

    def are_stored(self, db: Database, links: Sequence[Link]) -> bool:
        hashes = db.execute(
            f"SELECT (SELECT {self.hash_column} FROM events "
            "WHERE originator_id = stream AND originator_version = seq) "
            "FROM unnest(?::text[], ?::bigint[]) WITH ORDINALITY AS given (stream, seq, n) "
            "ORDER BY n",
            ([link.stream for link in links], [link.seq for link in links]),
        )
        return hashes == [(link.hash,) for link in links]

    def record(self, db: Database, events: list[StreamRow], snapshots: list[StreamRow]) -> None:
        connection = cast(_Transaction, db).connection
        if events:
            self._recorders.events.insert_on(connection, events)
        if snapshots:
            self._recorders.snapshots.insert_on(connection, snapshots)

    def advance(self, db: Database, view: View, position: int) -> None:
        self._recorders.tracking.track_on(cast(_Transaction, db).connection, view.name, position)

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

    def remove_terms(self, db: Database, first: int, last: int) -> int:
        removed: int = db.execute(
            "WITH gone AS (DELETE FROM search_terms WHERE id BETWEEN ? AND ? RETURNING id) "
            "SELECT COUNT(DISTINCT id) FROM gone",
            (first, last),
        )[0][0]
        return removed

    def find_terms(
        self, db: Database, terms: Sequence[str], first: int, last: int, limit: int
    ) -> list[int]:
        # The longest is likely the rarest.
        rarest, *others = sorted(terms, key=lambda term: (term[-1] == "*", -len(term)))
        also = "".join(
            f" AND EXISTS (SELECT 1 FROM search_terms o WHERE o.{_is_term(term)} AND o.id = s.id)"
            for term in others
        )
        rows = db.execute(
            f"SELECT DISTINCT id FROM search_terms s WHERE {_is_term(rarest)}{also} "
            "AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?",
            (*(term.replace("*", "%") for term in (rarest, *others)), first, last, limit),
        )
        return [id for (id,) in rows]

    def scrub_files(self, erased: Sequence[str] | None) -> None:
        """Frees the old row versions for reuse, and renews the planner's samples of values.

        docs/operation.md says what may remain. Cutting a file short would lock writers out.
        """
        sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = ?"
        for (table,) in self.select(sql, (self.schema,)):
            self.select(f'VACUUM (ANALYZE, TRUNCATE false) {self.prefix}"{table}"')

    def after_fork_in_child(self) -> None:
        _inherited.append(self._recorders)
        self._recorders = Recorders(self._settings, self.schema)

    def close(self) -> None:
        self._is_closed = True
        self._recorders.pool.close()


def _is_term(term: str) -> str:
    return "term LIKE ?" if term[-1] == "*" else "term = ?"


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
