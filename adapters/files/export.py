"""Writing conversations out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from io import TextIOBase
from typing import BinaryIO

from turnlog.adapters.files.formats import events, markdown, openai_lines
from turnlog.adapters.files.formats.exported import Exported
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.codec import Row
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.journal import Journal
from turnlog.engine.log.lineage import Lineage
from turnlog.engine.log.store import Store, scan
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, DamagedEvent, InvalidInput, NotFound
from turnlog.engine.model.limits import clean_name
from turnlog.engine.model.progress import Progress, unwatched
from turnlog.engine.purge.choice import WHOLE, OfUser, Target

_WRITERS = {"openai": openai_lines.write, "markdown": markdown.write}
_ENDINGS = (e.ConversationDeleted.type, e.EventsPurged.type)


def export(
    journal: Journal,
    out: BinaryIO,
    id: str | None,
    user: str | None,
    format: str,
    progress: Progress | None,
) -> None:
    """Of a damaged conversation it writes the good part, and raises `DamagedEvent` at the end."""
    if format not in (*_WRITERS, events.NAME):
        raise InvalidInput(f"the format must be openai, markdown or events, not {format!r:.40}")
    if isinstance(out, TextIOBase) or not hasattr(out, "writelines"):
        raise InvalidInput(f"out must be a file opened with 'wb', not {type(out).__name__}")
    store, is_raw, progress = journal.store, format == events.NAME, progress or unwatched
    user = None if user is None else clean_name(user, "the user")
    shares: Iterable[tuple[str, Target]]
    if id is not None:
        shares = [(ConversationRef.find(journal, id, user, is_raw).current().lineage.stream, WHOLE)]
    elif user is not None:
        theirs = OfUser(store, user)
        theirs.catch_up(progress)
        if not (shares := theirs.pending.items()):
            raise NotFound(f"the user {user!r} has no conversation or message")
    else:
        shares = ((stream, WHOLE) for stream in _streams(store, progress))
    if not is_raw:
        _write_conversations(journal, out, shares, format)
    elif id is None and user is None:
        out.writelines(events.write(_unless_purged_meanwhile(store, _rows_of_log(store, progress))))
    else:
        conversations = (journal.peek(stream) for stream, share in shares if share.whole)
        out.writelines(events.write(_unless_purged_meanwhile(store, _rows_of(conversations))))


def _write_conversations(
    journal: Journal, out: BinaryIO, shares: Iterable[tuple[str, Target]], format: str
) -> None:
    damages: list[DamagedEvent] = []
    for stream, share in shares:
        conversation = journal.peek(stream)
        if conversation.state.deleted:
            continue
        try:
            exported = Exported.of(
                conversation, None if share.whole else share.seqs, damages.append
            )
        except DamagedEvent as damage:
            damages.append(damage)
        else:
            out.writelines(_WRITERS[format](exported))
    if damages:
        raise damages[0]


def _streams(store: Store, progress: Progress) -> Iterator[str]:
    total = store.position()
    for row in scan(store, types=(e.ConversationStarted.type,), through=total):
        progress(row.position, total)
        yield row.stream


def _rows_of_log(store: Store, progress: Progress) -> Iterator[tuple[str, Row]]:
    total = store.position()
    for row in scan(store, through=total):
        if row.position % 1_000 == 0:
            progress(row.position, total)
        yield row.stream, row.row


def _rows_of(conversations: Iterable[ConversationAt]) -> Iterator[tuple[str, Row]]:
    """With what a fork inherits. A parent goes on to its delete or purge, or the one would be
    undone and the other would leave erased events with no warrant."""
    written: dict[str, int] = {}
    for conversation in conversations:
        store = conversation.lineage.store
        for stream, _, through in conversation.lineage.segments:
            if stream == conversation.stream:
                through = conversation.state.seq
            elif ending := store.read(stream, through, limit=1, types=_ENDINGS, backwards=True):
                through = ending[0][0]
            for row in Lineage(store, stream, None).rows(written.get(stream, 0), through):
                written[stream] = row[0]
                yield stream, row


def _unless_purged_meanwhile(
    store: Store, rows: Iterable[tuple[str, Row]]
) -> Iterator[tuple[str, Row]]:
    position = store.position()
    yield from rows
    if store.read_log(position, 1, (e.EventsPurged.type,)):
        raise Conflict("a purge ran during the export; make it again")
