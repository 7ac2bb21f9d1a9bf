"""A whole store in SQL: the log, the views' bookkeeping, and revoked tokens."""

from collections.abc import Collection, Iterable, Sequence

from turnlog.adapters.stores.sql_log import SqlLog
from turnlog.engine.model.errors import StoreError
from turnlog.projections.views import Database, View


class SqlStore(SqlLog):
    """Implements the `Store` and `ViewStore` ports."""

    def view_position(self, db: Database, view: View) -> int | None:
        rows = db.execute(
            "SELECT COALESCE(notification_id, 0) FROM views LEFT JOIN tracking "
            "ON application_name = name WHERE name = ? AND version = ?",
            (view.name, view.version),
        )
        return rows[0][0] if rows else None

    def view_names(self) -> list[str]:
        return [name for (name,) in self.select(f"SELECT name FROM {self.prefix}views")]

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

    def remove_rows(self, view: str, streams: Collection[str]) -> None:
        with self.writing(view) as db:
            owned = db.execute("SELECT tables FROM views WHERE name = ?", (view,))
            for table in owned[0][0].split() if owned else ():
                if self.has_table(db, table):
                    sql = f'DELETE FROM "{table}" WHERE stream = ?'
                    db.execute_many(sql, [(stream,) for stream in streams])

    def revoke(self, revocations: Iterable[Sequence[object]]) -> None:
        """Each is a subject, and the time before which its tokens are void."""
        with self.writing() as db:
            db.execute_many(
                "INSERT INTO revocations VALUES (?, ?) ON CONFLICT (subject) "
                "DO UPDATE SET at = excluded.at WHERE revocations.at < excluded.at",
                revocations,
            )

    def revocations(self, subject: str | None = None) -> list[tuple[str, int]]:
        """One subject's, or all."""
        if self.read_only:  # it cannot have been migrated, and may lack the table
            with self.reading() as db:
                if not self.has_table(db, "revocations"):
                    return []
        sql = f"SELECT subject, at FROM {self.prefix}revocations"
        return self.select(f"{sql} WHERE subject = ?", (subject,)) if subject else self.select(sql)
