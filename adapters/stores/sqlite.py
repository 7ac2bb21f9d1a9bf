"""The default store: the log and its views in one SQLite file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from turnlog.adapters.stores import migrations
from turnlog.adapters.stores.database import StreamRow
from turnlog.adapters.stores.sql import SqlStore
from turnlog.adapters.stores.sqlite_file import SqliteFile, Transaction
from turnlog.engine.log.store import Link
from turnlog.engine.model.errors import StoreError
from turnlog.projections.views import Database, View

if TYPE_CHECKING:
    import sqlite_utils

    from turnlog.adapters.stores.recorders.sqlite import Recorders

_APPLICATION_ID = int.from_bytes(b"TLOG")


class SqliteStore(SqlStore):
    prefix = ""
    position_column = "rowid"
    state_column = "COALESCE(CAST(state AS BLOB), x'')"
    state_parameter = "CAST(? AS TEXT)"

    def __init__(self, path: str, create: bool = True) -> None:
        # SQLite puts the WAL beside the file that a link leads to.
        self.path = os.path.realpath(os.path.expanduser(path))
        writable = os.access(self.path, os.W_OK) and os.access(os.path.dirname(self.path), os.W_OK)
        if not writable and not os.path.exists(self.path):
            if not create:
                raise StoreError(f"there is no store at {self.path}")
            create_private(self.path)
            writable = True
        self.read_only = not writable
        self._file = SqliteFile(self.path, self.read_only)
        self._hash_sql = (
            f"SELECT {self.hash_column} FROM events "
            "WHERE originator_id = ? AND originator_version = ?"
        )
        try:
            self._check_format()
        except BaseException:
            self.close()
            raise

    def _check_format(self) -> None:
        with self.reading() as db:
            found, tables = self._format(db)
        if not (self.read_only or (found == migrations.FORMAT and tables >= migrations.TABLES)):
            self._file.use_wal()
            with self.writing() as db:
                self._migrate(db)

    def _format(self, db: Transaction) -> tuple[int, set[str]]:
        """Its number, 0 for an empty file, and the tables that are there."""
        application = db.execute("PRAGMA application_id")[0][0]
        found = db.execute("PRAGMA user_version")[0][0]
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        if application != _APPLICATION_ID and (tables or self.read_only):
            raise StoreError(f"{self.path} is not a turnlog store")
        migrations.refuse_newer(found, self.path)
        return found, tables

    def _migrate(self, db: Transaction) -> None:
        found, tables = self._format(db)  # again: another process may have been quicker
        self.lookups_missing = migrations.lacks_lookups(found, tables)
        self.upgraded = 0 < found < migrations.FORMAT
        statements = self._recorders.create_statements()
        migrations.make_missing_tables(db, tables, statements, " WITHOUT ROWID")
        if self.upgraded:
            self._upgrade(db, found)
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {migrations.FORMAT}")

    def _upgrade(self, db: Transaction, found: int) -> None:
        from sqlite_utils import Migrations

        from turnlog.adapters.stores.sqlite_scrub import UNCHECKED

        steps = Migrations("turnlog")
        for step in migrations.steps_after(found):
            steps(name=step.__name__)(lambda _, step=step: step(self, db))
        steps.apply(_with_utilities(db))
        if found == 1:
            db.execute(f"CREATE TABLE {UNCHECKED} (nothing_here TEXT)")

    @cached_property
    def _recorders(self) -> Recorders:
        from turnlog.adapters.stores.recorders.sqlite import Recorders

        return Recorders(self.path)

    def select(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._file.select(sql, parameters)

    def select_page(
        self, columns: str, where: str, order: str, parameters: Sequence[Any]
    ) -> list[Any]:
        sql = f"SELECT {columns}, {self.state_column} FROM events WHERE {where} ORDER BY {order}"
        return self._file.select(f"{sql} LIMIT ?", parameters, paged=True)

    def query(self, sql: str, parameters: Sequence[Any]) -> list[dict[str, Any]]:
        return self._file.query(sql, parameters)

    def reading(self) -> Transaction:
        return Transaction(self._file, writes=False)

    def writing(self, view: str = "", keep: bool = True) -> Transaction:
        return Transaction(self._file, True, keep)

    def are_stored(self, db: Database, links: Sequence[Link]) -> bool:
        for stream, seq, chain_hash in links:
            rows = db.execute(self._hash_sql, (stream, seq))
            if not rows or (rows[0][0] or b"") != chain_hash:
                return False
        return True

    def record(self, db: Database, events: list[StreamRow], snapshots: list[StreamRow]) -> None:
        connection = cast(Transaction, db).connection
        self._recorders.events.insert_on(connection, events)
        if snapshots:
            self._recorders.snapshots.insert_on(connection, snapshots)

    def advance(self, db: Database, view: View, position: int) -> None:
        self._recorders.tracking.track_on(cast(Transaction, db).connection, view.name, position)

    def has_table(self, db: Database, name: str) -> bool:
        return bool(
            db.execute("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", (name,))
        )

    def create_tables(self, db: Database, view: View) -> None:
        tables = _with_utilities(cast(Transaction, db))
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

    def remove_terms(self, db: Database, first: int, last: int) -> int:
        db.execute("DELETE FROM search_terms WHERE rowid BETWEEN ? AND ?", (first, last))
        removed: int = db.execute("SELECT changes()")[0][0]
        return removed

    def find_terms(
        self, db: Database, terms: Sequence[str], first: int, last: int, limit: int
    ) -> list[int]:
        rows = db.execute(
            "SELECT rowid FROM search_terms WHERE search_terms MATCH ? AND rowid BETWEEN ? AND ? "
            "ORDER BY rowid DESC LIMIT ?",
            (" ".join(f'"{term}"'.replace('*"', '"*') for term in terms), first, last, limit),
        )
        return [id for (id,) in rows]

    def scrub_files(self, erased: Sequence[str] | None) -> None:
        from turnlog.adapters.stores.sqlite_scrub import scrub

        scrub(self._file, erased, self._is_indexed)

    def _is_indexed(self, term: str) -> bool:
        with self.reading() as db:
            has_index = self.has_table(db, "search_terms")
            return has_index and bool(self.find_terms(db, [term], 0, 2**63 - 1, 1))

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


def _with_utilities(db: Transaction) -> sqlite_utils.Database:
    import sqlite_utils  # slow to import, and needed only to make tables

    return sqlite_utils.Database(db.connection, recursive_triggers=False, execute_plugins=False)
