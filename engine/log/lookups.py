"""Making the log's lookups again: snapshots, names, keys, forks and fingerprints."""

import warnings

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import add_lookups
from turnlog.engine.log.lineage import Lineage, read_start
from turnlog.engine.log.store import RowBatch, Store
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.progress import Progress
from turnlog.engine.model.state import State


def rebuild_lookups(store: Store, progress: Progress | None = None) -> None:
    """It warns of each damaged stream, and goes on."""
    streams = list(store.streams())
    for done, stream in enumerate(streams, 1):
        try:
            _rebuild(store, stream)
        except DamagedEvent as damage:
            warnings.warn(str(damage), stacklevel=1)
        if progress:
            progress(done, len(streams))


def _rebuild(store: Store, stream: str) -> None:
    """By a full replay of the stream. Of a damaged one, what precedes the damage is kept."""
    started = read_start(store, stream)
    lineage, batch = Lineage(store, stream, started), RowBatch(stream)
    conversation = ConversationAt(lineage, State())
    if started.ancestry:
        conversation.continue_from(ConversationAt.load(store, stream, started.seq - 1))
    try:
        for row in lineage.rows(conversation.state.seq, page=1_000):
            add_lookups(batch, conversation.fold(row), conversation)
    finally:
        store.replace_lookups(batch, conversation.state.seq)
