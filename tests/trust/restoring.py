"""Taking a store back to an earlier state, under the processes that have it open."""

import sqlite3
from contextlib import closing

from tests.talk import sql

_TABLES = "events snapshots names message_keys forks fingerprints unscrubbed revocations"


def restore(store, backup):
    """From a file that `Log.backup` made. On PostgreSQL it stands for a replica that is behind."""
    if "://" not in store:
        with closing(sqlite3.connect(backup)) as source, closing(sqlite3.connect(store)) as live:
            source.backup(live)
        return
    import psycopg

    server, _, schema = store.rpartition("schema=")
    with psycopg.connect(server[:-1], options=f"-c search_path={schema}") as db:
        for (tables,) in db.execute("DELETE FROM views RETURNING tables").fetchall():
            db.execute(f"DROP TABLE {', '.join(tables.split())}")
        db.execute("DROP TABLE IF EXISTS search_terms")
        for table in _TABLES.split():
            db.execute(f"DELETE FROM {table}")
            for row in sql(str(backup), f"SELECT * FROM {table}"):
                if table in ("events", "snapshots"):
                    row = (*row[:3], row[3].encode())
                db.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
