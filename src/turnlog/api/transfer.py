"""Bringing conversations in from a file, and writing them out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from io import TextIOBase
from itertools import chain
from typing import BinaryIO

from turnlog.adapters.formats import events, markdown, openai_lines
from turnlog.adapters.formats.exported import Exported
from turnlog.adapters.formats.recognize import LONG_LISTS, transcripts
from turnlog.adapters.formats.records import Record, Records
from turnlog.adapters.formats.transcript import Findings
from turnlog.api.importing.events import import_events
from turnlog.api.importing.result import Imported
from turnlog.api.importing.transcripts import Importer
from turnlog.api.wiring import Wiring
from turnlog.engine import events as e
from turnlog.engine.errors import Conflict, DamagedEvent, InvalidInput
from turnlog.engine.handle import Handle
from turnlog.engine.limits import clean_name
from turnlog.engine.log.codec import Row
from turnlog.engine.log.head import Head
from turnlog.engine.log.lineage import Lineage
from turnlog.engine.log.store import Store, scan
from turnlog.engine.purge.choice import WHOLE, OfUser, Target
from turnlog.projections.views import Progress

__all__ = ["Imported", "export", "import_file"]

_WRITERS = {"openai": openai_lines.write, "markdown": markdown.write}
_ENDINGS = (e.ConversationDeleted.type, e.EventsPurged.type)


def import_file(wiring: Wiring, file: str, user: str | None, progress: Progress | None) -> Imported:
    """Raises `InvalidInput` if nothing in the file is of a format that we read."""
    user = None if user is None else clean_name(user, "the user")
    findings, result, progress = Findings(), Imported(file), progress or _unwatched
    try:
        content = open(os.path.expanduser(file), "rb")  # noqa: SIM115
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}") from None
    try:
        with content:
            records = Records(findings, LONG_LISTS, progress).of_file(content)
            _import_records(wiring, records, user, result, findings, progress)
        if not findings.formats:
            raise findings.refusal()
    except InvalidInput as error:
        raise type(error)(f"{file}: {error}") from None
    result.formats, result.passed_over = sorted(findings.formats), dict(findings.passed_over)
    result.bad_records, result.problems = findings.bad_records, findings.problems
    return result


def _import_records(
    wiring: Wiring,
    records: Iterator[Record],
    user: str | None,
    result: Imported,
    findings: Findings,
    progress: Progress,
) -> None:
    if first := next(records, None):
        records = chain([first], records)
        if events.recognizes(first.value):
            findings.formats.add(events.NAME)
            import_events(wiring, events.read(records, findings), user, result, findings, progress)
        else:
            importer = Importer(wiring.journal, user, result, findings, progress)
            importer.run(transcripts(records, findings))


def export(
    wiring: Wiring,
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
    store, is_raw, progress = wiring.store, format == events.NAME, progress or _unwatched
    user = None if user is None else clean_name(user, "the user")
    shares: Iterable[tuple[str, Target]]
    if id is not None:
        shares = [(Handle.find(wiring.journal, id, user, is_raw).head().lineage.stream, WHOLE)]
    elif user is not None:
        theirs = OfUser(store, user)
        theirs.catch_up(progress)
        shares = theirs.pending.items()
    else:
        shares = ((stream, WHOLE) for stream in _streams(store, progress))
    if not is_raw:
        _write_conversations(wiring, out, shares, format)
    elif id is None and user is None:
        out.writelines(events.write(_unless_purged_meanwhile(store, _rows_of_log(store, progress))))
    else:
        heads = (wiring.journal.peek(stream) for stream, share in shares if share.whole)
        out.writelines(events.write(_unless_purged_meanwhile(store, _rows_of(heads))))


def _write_conversations(
    wiring: Wiring, out: BinaryIO, shares: Iterable[tuple[str, Target]], format: str
) -> None:
    damages: list[DamagedEvent] = []
    for stream, share in shares:
        head = wiring.journal.peek(stream)
        if head.state.deleted:
            continue
        try:
            exported = Exported.of(head, None if share.whole else share.seqs, damages.append)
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


def _rows_of(heads: Iterable[Head]) -> Iterator[tuple[str, Row]]:
    """With what a fork inherits. A parent goes on to its delete or purge, or the one would be
    undone and the other would leave erased events with no warrant."""
    written: dict[str, int] = {}
    for head in heads:
        store = head.lineage.store
        for stream, _, through in head.lineage.segments:
            if stream == head.lineage.stream:
                through = head.state.seq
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


def _unwatched(done: int, total: int) -> None:
    pass
