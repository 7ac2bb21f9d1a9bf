"""Checking the log: every chain, every erasure's warrant, and every request against its digest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from turnlog.engine.log import codec
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.lineage import Lineage, read_start
from turnlog.engine.log.store import Store, scan
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent, InvalidInput
from turnlog.engine.model.state import State
from turnlog.engine.request.recipe import rebuild


@dataclass(frozen=True, slots=True)
class Problem:
    conversation: str
    seq: int
    problem: str

    def __str__(self) -> str:
        where = f"conversation {self.conversation}, event {self.seq}" if self.seq else "the log"
        return f"{where}: {self.problem}"


@dataclass(slots=True)
class Report:
    """`head` stands for the whole log so far. Keep it elsewhere, and check against it later."""

    conversations: int = 0
    events: int = 0
    requests: int = 0
    head: str = ""
    problems: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(
    store: Store, head: str | None = None, progress: Callable[[int, int], object] | None = None
) -> Report:
    report = Report()
    report.head, total = _check_head(store, head, report)
    for stream in store.streams():
        report.conversations += 1
        try:
            for _ in _check_stream(store, stream, report):
                report.events += 1
                if progress and report.events % 500 == 0:
                    progress(report.events, total)
        except DamagedEvent as damage:
            report.problems.append(Problem(damage.conversation, damage.seq, damage.problem))
    return report


def _check_head(store: Store, kept: str | None, report: Report) -> tuple[str, int]:
    """The head counts events and not positions, so that it holds for a copy of the store too."""
    count, _, kept_digest = (kept or "0:").strip().lower().partition(":")
    if kept is not None and not (count.isdecimal() and len(count) < 20 and len(kept_digest) == 64):
        raise InvalidInput("a head is a count, a colon and 64 hex digits, as `verify` prints it")
    digest, seen = sha256(), 0
    then = digest.hexdigest()
    for seen, row in enumerate(scan(store), 1):
        digest.update(codec.stored_hash(row.data))
        if seen == int(count):
            then = digest.hexdigest()
    if kept and seen < int(count):
        report.problems.append(Problem("", 0, f"it was cut off: {seen} of {count} events remain"))
    elif kept and then != kept_digest:
        report.problems.append(Problem("", 0, f"its first {count} events were rewritten"))
    return f"{seen}:{digest.hexdigest()}", seen


def _check_stream(store: Store, stream: str, report: Report) -> Iterator[None]:
    (first,) = store.read(stream, limit=1)
    started = None if first[1] == e.EventVoided.type else read_start(store, stream)
    lineage = Lineage(store, stream, started)
    if not (started and started.name):
        lineage.label = store.name_of(stream) or stream
    seq = lineage.inherited_through if started else first[0] - 1
    chain = started.parent_hash.encode() if started else None
    if started and started.ancestry and not _is_at(lineage, seq, started.parent_hash.encode()):
        raise DamagedEvent(lineage.label, seq, "it is not the event that this fork began from")
    unwarranted: set[int] = set()
    for row in Lineage(store, stream, None).rows(page=1_000):
        seq += 1
        if row[0] != seq:
            raise DamagedEvent(lineage.label, seq, "it is missing")
        event = lineage.decode(row)
        # A voided event was damaged, so its hash proves nothing, of itself or of the next.
        is_void = isinstance(event, e.EventVoided) and row == codec.void(row)
        if not (is_void or chain is None or _links(row, stream, chain)):
            raise DamagedEvent(lineage.label, seq, "it was edited: its hash does not match")
        chain = None if is_void else codec.stored_hash(row[2])
        if event.erased:
            unwarranted.add(seq)
        if isinstance(event, e.EventsPurged):
            unwarranted = set() if event.whole else unwarranted - set(event.events)
        elif isinstance(event, e.RequestRecorded) and not event.erased:
            report.requests += 1
            _check_request(ConversationAt(lineage, State(seq)), event, report)
        yield
    if unwarranted:
        raise DamagedEvent(lineage.label, min(unwarranted), "it was erased without a purge")
    snapshot = store.snapshot(stream, 2**62)
    if snapshot and snapshot[0] > seq and not store.read(stream, seq, limit=1):
        raise DamagedEvent(lineage.label, seq + 1, "it is missing, with all that followed")


def _is_at(lineage: Lineage, seq: int, chain_hash: bytes) -> bool:
    return codec.stored_hash(lineage.rows_at([seq])[seq][2]) == chain_hash


def _links(row: codec.Row, stream: str, previous: bytes) -> bool:
    with suppress(ValueError):
        return codec.computed_hash(row, stream, previous) == codec.stored_hash(row[2])
    return False


def _check_request(
    conversation: ConversationAt, request: e.RequestRecorded, report: Report
) -> None:
    if not rebuild(conversation, request).verified:
        problem = f"request {request.n} does not match its digest"
        report.problems.append(Problem(conversation.label, request.seq, problem))
