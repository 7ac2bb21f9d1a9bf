"""Importing raw events. They go to a scratch store first, and only what verifies there lands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter

from turnlog.adapters.files.formats.transcript import Findings
from turnlog.adapters.files.importing.commits import BYTES_PER_COMMIT, EVENTS_PER_COMMIT
from turnlog.adapters.files.importing.result import Imported
from turnlog.adapters.stores.opening import scratch_store
from turnlog.engine.log.codec import Row, stored_hash
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import add_lookups
from turnlog.engine.log.journal import Journal
from turnlog.engine.log.lineage import Lineage, read_start
from turnlog.engine.log.store import RowBatch, Store, scan
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, DamagedEvent, InvalidInput
from turnlog.engine.model.limits import clean_name
from turnlog.engine.model.progress import Progress
from turnlog.engine.verify import verify

Rows = Iterable[tuple[str, Row]]
_PURGES = (e.EventsPurged.type,)


def import_events(
    journal: Journal,
    rows: Rows,
    user: str | None,
    result: Imported,
    findings: Findings,
    progress: Progress,
) -> None:
    with scratch_store() as scratch:
        for some in _commits(rows):
            _stage(scratch, some, findings)
        problems = {
            problem.conversation: f"event {problem.seq}: {problem.problem}"
            for problem in verify(scratch, None, progress).problems
        }
        landing = _Landing(scratch, journal.store, result)
        for stream in _parents_first(scratch):
            label = _label(scratch, stream)
            with findings.reading(f"conversation {label}"):
                if problem := problems.get(label) or problems.get(stream):
                    raise InvalidInput(problem)
                landing.admit(stream, user)
        for some in _commits(landing.new_rows(progress)):
            landing.commit(some)


def _stage(scratch: Store, rows: Rows, findings: Findings) -> None:
    batches = [RowBatch(s, [row for _, row in run]) for s, run in groupby(rows, itemgetter(0))]
    for batch, landed in zip(batches, scratch.append(batches), strict=True):
        if not landed:  # two exports in one file may share a parent
            for row in batch.rows:
                stream, seq = batch.stream, row[0]
                if not (scratch.read_each(stream, [seq]) == [row] or _append(scratch, stream, row)):
                    findings.add(f"stream {stream}", InvalidInput(f"it has two events {seq}"))


def _append(scratch: Store, stream: str, row: Row) -> bool:
    return scratch.append([RowBatch(stream, [row])])[0]


def _commits(rows: Rows) -> Iterator[list[tuple[str, Row]]]:
    some: list[tuple[str, Row]] = []
    size = 0
    for stream, row in rows:
        some.append((stream, row))
        size += len(row[2])
        if len(some) == EVENTS_PER_COMMIT or size >= BYTES_PER_COMMIT:
            yield some
            some, size = [], 0
    if some:
        yield some


def _parents_first(store: Store) -> list[str]:
    """A fork's first seq is higher than that of any stream that it inherits from."""
    return sorted(store.streams(), key=lambda stream: store.read(stream, limit=1)[0][0])


def _label(store: Store, stream: str) -> str:
    try:
        return read_start(store, stream).name or stream
    except DamagedEvent:
        return stream


def _identity(store: Store, stream: str) -> e.ConversationStarted:
    """Its start, with the id and user that it has now, which are empty after a purge."""
    with suppress(DamagedEvent):
        started = read_start(store, stream)
        return started if started.name else ConversationAt.load(store, stream).started
    return e.ConversationStarted(seq=store.read(stream, limit=1)[0][0], at=0)


def _last_seq(store: Store, stream: str) -> int:
    return next((seq for seq, _, _ in store.read(stream, limit=1, backwards=True)), 0)


class _Landing:
    def __init__(self, scratch: Store, target: Store, result: Imported) -> None:
        self._scratch, self._target, self._result = scratch, target, result
        self._held: dict[str, int] = {}  # for each stream admitted, the last seq in the target
        self._purged_here: set[str] = set()
        self._names: set[tuple[str, int]] = set()

    def admit(self, stream: str, user: str | None) -> None:
        """Raises `InvalidInput` unless the stream is new, or continues what the target has."""
        started = _identity(self._scratch, stream)
        held, offered = _last_seq(self._target, stream), _last_seq(self._scratch, stream)
        if user is not None and started.name and started.user != user:
            raise InvalidInput(f"it does not belong to {user!r}, and its events cannot be changed")
        for parent, _ in started.ancestry if offered > held else ():
            if parent not in self._held or parent in self._purged_here:
                raise InvalidInput(
                    "it is a fork of a conversation that was refused, or purged here"
                )
        if held:
            self._check_continues(stream, held, offered)
        elif started.name:
            self._check_name(started)
        self._held[stream] = held
        self._result.new += not held
        self._result.extended += 0 < held < offered
        self._result.unchanged += offered <= held

    def _check_continues(self, stream: str, held: int, offered: int) -> None:
        shared = [min(held, offered)]
        ours, theirs = (store.read_each(stream, shared) for store in (self._target, self._scratch))
        if not (ours and theirs) or stored_hash(ours[0][2]) != stored_hash(theirs[0][2]):
            raise InvalidInput("it has gone on differently in this store")
        if self._target.read(stream, offered, limit=1, types=_PURGES):
            self._purged_here.add(stream)
        for row in self._scratch.read(stream, held, types=_PURGES):
            purge = Lineage(self._scratch, stream, None).decode(row)
            assert isinstance(purge, e.EventsPurged)
            # Landing it would claim an erasure that has not happened, and only `purge` erases.
            if purge.whole or any(seq <= held for seq in purge.events):
                raise InvalidInput("the file has purged text that this store holds; purge it here")

    def _check_name(self, started: e.ConversationStarted) -> None:
        name, target = (clean_name(started.name, "its id"), started.generation), self._target
        newest = target.find_name(started.name)
        is_anothers = newest and not self._scratch.read(newest[1], limit=1)
        if newest and is_anothers and newest[0] < started.generation:
            state = ConversationAt.load(target, newest[1]).state
            if not (state.ended or state.deleted):
                raise InvalidInput("another conversation in this store has its id")
        if name in self._names or target.find_name(*name):
            raise InvalidInput("another conversation in this store has its id")
        self._names.add(name)

    def new_rows(self, progress: Progress) -> Rows:
        """In the file's order, so that a whole log comes out with the same head."""
        total = self._scratch.position()
        for row in scan(self._scratch):
            if row.position % 1_000 == 0:
                progress(row.position, total)
            if row.stream in self._held:
                yield row.stream, row.row

    def commit(self, rows: Rows) -> None:
        batches: list[RowBatch] = []
        conversations: dict[str, ConversationAt] = {}
        for stream, row in rows:
            self._take_through(stream, row, batches, conversations)
        # An erased event must not be without its warrant, even if we are killed after this commit.
        for stream in list(conversations):
            held = self._held[stream]
            for purge in self._scratch.read(stream, held, limit=1, types=_PURGES, backwards=True):
                self._take_through(stream, purge, batches, conversations)
        if batches and not self._target.append_all(batches):
            raise Conflict("someone else wrote to these conversations meanwhile; import them again")

    def _take_through(
        self,
        stream: str,
        last: Row,
        batches: list[RowBatch],
        conversations: dict[str, ConversationAt],
    ) -> None:
        held = self._held[stream]
        if last[0] <= held:
            return
        decided_on = None
        if stream not in conversations:
            conversations[stream] = self._current(stream, held)
            decided_on = conversations[stream].link if held else None
        if not batches or batches[-1].stream != stream:
            batches.append(RowBatch(stream, [], decided_on))
        conversation, batch = conversations[stream], batches[-1]
        between = Lineage(self._scratch, stream, None).rows(conversation.state.seq, last[0] - 1)
        for row in (*between, last):
            event = conversation.fold(row)
            batch.rows.append(row)
            add_lookups(batch, event, conversation)
            self._result.messages += isinstance(event, e.MessageAdded)
        self._held[stream] = last[0]

    def _current(self, stream: str, held: int) -> ConversationAt:
        if held:
            return ConversationAt.load(self._target, stream)
        return ConversationAt.load(self._scratch, stream, _identity(self._scratch, stream).seq - 1)
