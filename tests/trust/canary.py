"""Looking for a text that should be gone."""

import subprocess
import sys
from pathlib import Path

from tests.talk import sql

CANARY = "zq7canary"

_READ = (
    "import sys; sys.exit(any(sys.argv[1].encode() in open(f, 'rb').read() for f in sys.argv[2:]))"
)


def holds(store, text=CANARY):
    """In the files on SQLite; in any table on PostgreSQL."""
    if "://" not in store:
        # In another process, since closing a file here would drop SQLite's locks on it.
        files = Path(store).parent.glob(f"{Path(store).name}*")
        done = subprocess.run([sys.executable, "-IS", "-c", _READ, text, *files], stderr=-1)
        assert not done.stderr
        return bool(done.returncode)
    tables = sql(store, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    values = (v for (table,) in tables for row in sql(store, f"SELECT * FROM {table}") for v in row)
    return any(text.encode() in (v if type(v) is bytes else str(v).encode()) for v in values)
