"""Making the log's lookups again: snapshots, names, keys, forks and fingerprints."""

from turnlog.engine.log.head import Head, add_lookups
from turnlog.engine.log.lineage import Lineage, read_start
from turnlog.engine.log.state import State
from turnlog.engine.log.store import Batch, Store


def rebuild_lookups(store: Store, stream: str) -> None:
    """By a full replay of the stream. Of a damaged one, what precedes the damage is kept."""
    started = read_start(store, stream)
    lineage, batch = Lineage(store, stream, started), Batch(stream)
    head = Head(lineage, State())
    if started.ancestry:
        head.continue_from(Head.load(store, stream, started.seq - 1))
    try:
        for row in lineage.rows(head.state.seq, page=1_000):
            add_lookups(batch, head.fold(row), head)
    finally:
        store.replace_lookups(batch, head.state.seq)
