"""A conversation's next state in the making."""

from __future__ import annotations

from typing import TypedDict, TypeVar

from turnlog.engine.log import codec
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.snapshots import SNAPSHOT_EVERY, take_snapshot
from turnlog.engine.log.store import RowBatch
from turnlog.engine.model import events as e

E = TypeVar("E", bound=e.Event)


class Stamp(TypedDict):
    seq: int
    at: int


class Draft(ConversationAt):
    """Takes new events and shows their effect at once. Nothing is stored until it commits."""

    __slots__ = ("base", "base_seq", "batch", "now", "recorded")

    def __init__(self, base: ConversationAt, now: int) -> None:
        self.base, self.base_seq, self.now = base, base.state.seq, now
        self.batch = RowBatch(base.stream, [], base.link if self.base_seq else None)
        self.recorded: list[e.Event] = []
        self.continue_from(base)

    def in_memory(self, seq: int) -> e.Event | None:
        own = seq - self.base_seq - 1
        if own < 0:
            return self.known.get(seq)
        return self.recorded[own] if own < len(self.recorded) else None

    @property
    def stored_seq(self) -> int:
        return self.base_seq

    def stamp(self) -> Stamp:
        """The fields that place the next event."""
        return {"seq": self.state.seq + 1, "at": self.now}

    def record(self, event: E) -> E:
        batch, seq = self.batch, event.seq
        data = codec.encode(event, batch.stream, self.hash)
        self.state.apply(event)
        self.hash = codec.stored_hash(data)
        self.recorded.append(event)
        self.known_bytes += len(data)
        self.lineage.bytes_seen += len(data)
        batch.rows.append((seq, event.type, data))
        add_lookups(batch, event, self)
        return event

    def committed(self) -> ConversationAt:
        conversation = object.__new__(ConversationAt)
        conversation.share(self)
        conversation.known.update(enumerate(self.recorded, self.base_seq + 1))
        if self.base.withdrawn[0] > self.withdrawn[0]:
            conversation.withdrawn = self.base.withdrawn
        conversation.forget_old_events()
        return conversation


def add_lookups(batch: RowBatch, event: e.Event, conversation: ConversationAt) -> None:
    """Note the lookups that go with the event that `conversation` has just taken in."""
    is_fork = False
    if type(event) is e.MessageAdded:
        if event.key:
            batch.keys[event.key] = event.seq
    elif type(event) is e.ConversationStarted:
        batch.ancestors = [ancestor for ancestor, _ in event.ancestry]
        is_fork = bool(event.ancestry)
        _add_name(batch, event)
        if event.fingerprint or (event.source and event.erased):
            batch.fingerprint = event.fingerprint
    elif type(event) is e.ConversationReidentified:
        _add_name(batch, event)
        if event.source:
            batch.fingerprint = ""
    # A snapshot taken past the damage would hide it from the next reader.
    if (is_fork or event.seq % SNAPSHOT_EVERY == 0) and not conversation.damage:
        batch.snapshots.append((event.seq, take_snapshot(conversation.state, conversation.hash)))


def _add_name(batch: RowBatch, event: e.ConversationStarted | e.ConversationReidentified) -> None:
    batch.name = (event.name, event.generation) if event.name else None
