"""The store's tables, and the forward-only steps from each format to the next.

A step runs in one transaction with the change of the format's number, after every table that is
missing has been made. No step changes an event.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from turnlog.adapters.stores.database import SqlDatabase
from turnlog.engine.log.codec import decode
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent, StoreError
from turnlog.projections.views import Database

FORMAT = 2

_OWN_TABLES = {
    "names": "name TEXT NOT NULL, generation BIGINT NOT NULL, stream TEXT NOT NULL UNIQUE, "
    "PRIMARY KEY (name, generation)",
    "message_keys": "stream TEXT NOT NULL, key TEXT NOT NULL, seq BIGINT NOT NULL, "
    "PRIMARY KEY (stream, key)",
    "forks": "ancestor TEXT NOT NULL, stream TEXT NOT NULL, PRIMARY KEY (ancestor, stream)",
    "fingerprints": "stream TEXT PRIMARY KEY, fingerprint TEXT",
    "views": "name TEXT PRIMARY KEY, version BIGINT NOT NULL, tables TEXT NOT NULL",
    "unscrubbed": "stream TEXT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (stream, seq)",
    "revocations": "subject TEXT PRIMARY KEY, at BIGINT NOT NULL",
}
TABLES = frozenset({"events", "snapshots", "tracking", *_OWN_TABLES})

_LOOKUPS_SINCE = {"snapshots": 1, "names": 1, "message_keys": 1, "forks": 2, "fingerprints": 2}


def refuse_newer(found: int, where: str) -> None:
    if found > FORMAT:
        raise StoreError(
            f"{where} is in format {found}, and this turnlog reads up to {FORMAT}; upgrade turnlog"
        )


def lacks_lookups(found: int, tables: Collection[str]) -> bool:
    """Whether a store of this format has had a table dropped that only a replay can fill."""
    return any(since <= found and name not in tables for name, since in _LOOKUPS_SINCE.items())


def make_missing_tables(
    db: Database, present: Collection[str], recorders: Iterable[str], options: str = ""
) -> None:
    for statement in recorders:
        db.execute(statement)
    for name, columns in _OWN_TABLES.items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns}){options}")
    db.execute(
        "CREATE INDEX IF NOT EXISTS events_withdrawn ON events (originator_id, originator_version) "
        f"WHERE topic = '{e.MessagesWithdrawn.type}'"
    )
    db.execute("CREATE INDEX IF NOT EXISTS fingerprints_found ON fingerprints (fingerprint)")
    if "tracking" not in present:  # the views' positions are gone, so each is built again
        db.execute("UPDATE views SET version = -1")


def list_forks_and_purges(store: SqlDatabase, db: Database) -> None:
    """Format 1 found forks by reading the log, and kept no note of an unfinished purge."""
    forks = db.execute(
        f"SELECT originator_id, originator_version, topic, {store.state_column} FROM events "
        f"WHERE topic = '{e.ConversationStarted.type}' AND originator_version > 1"
    )
    db.execute("DELETE FROM forks")
    for stream, *row in forks:
        with suppress(DamagedEvent):
            started = decode(tuple(row), stream)
            assert isinstance(started, e.ConversationStarted)
            rows = [(ancestor, stream) for ancestor, _ in started.ancestry]
            db.execute_many("INSERT INTO forks VALUES (?, ?)", rows)
    db.execute(
        "INSERT INTO unscrubbed SELECT originator_id, originator_version FROM events "
        f"WHERE topic = '{e.EventsPurged.type}' ON CONFLICT DO NOTHING"
    )


Step = Callable[[SqlDatabase, Database], None]

_STEPS: dict[int, Step] = {2: list_forks_and_purges}
"""By the format that each leads to."""


def steps_after(found: int) -> list[Step]:
    return [step for leads_to, step in _STEPS.items() if leads_to > found]
