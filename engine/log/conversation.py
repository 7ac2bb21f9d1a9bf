"""A conversation as it stands at one seq, which never changes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice, repeat
from typing import Any, TypeVar

from turnlog.engine.log import codec
from turnlog.engine.log.lineage import Lineage, read_start
from turnlog.engine.log.snapshots import SNAPSHOT_EVERY, restore_snapshot
from turnlog.engine.log.store import LAST_SEQ, Link, Store, Types
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent, NotFound
from turnlog.engine.model.patches import patched
from turnlog.engine.model.policy import Policy
from turnlog.engine.model.state import State

E = TypeVar("E", bound=e.Event)

_MOST_KNOWN_EVENTS = 2 * SNAPSHOT_EVERY
_MOST_KNOWN_BYTES = 4 * 2**20
_default_policy = cache(Policy)


class ConversationAt:
    """`known` caches stored events by seq, and is shared with the conversation's later states.

    Higher layers keep their own caches here, so that each goes with its conversation: `withdrawn`,
    `window`, what is `kept`, the `lead`, the places of pieces, the messages that a client is known
    to have, and the last context, preview, body and account.

    `damage` is the first event that could not be taken in. The state takes in the sound ones
    after it all the same, so that a later delete or retraction still hides what it should.
    """

    __slots__ = (
        *("damage", "hash", "known", "known_bytes", "known_policy", "lineage", "state", "stream"),
        *("last_account", "last_body", "last_call", "last_context", "last_digest"),
        *("kept", "last_preview", "lead", "mirrored"),
        *("places", "side_places", "window", "withdrawn"),
    )

    def __init__(self, lineage: Lineage, state: State, chain_hash: bytes = b"") -> None:
        self.lineage, self.stream = lineage, lineage.stream
        self.state, self.hash = state, chain_hash
        self.damage: DamagedEvent | None = None
        self._drop_caches()

    def _drop_caches(self) -> None:
        self.known: dict[int, e.Event] = {}
        self.known_bytes = 0
        self.window: Any = None
        self.kept: Any = None
        self.lead: Any = None
        self.last_context: Any = None
        self.last_preview: Any = None
        self.places: Any = None
        self.side_places: Any = None
        self.last_body: Any = None
        self.last_account: Any = None
        self.last_call: Any = None
        self.last_digest: Any = None
        self.mirrored: Any = None
        self.known_policy: tuple[int, Policy | None] = (0, None)
        self.withdrawn: tuple[int, int, list[e.Span]] = (0, 0, [])

    @classmethod
    def load(cls, store: Store, stream: str, at: int = LAST_SEQ) -> ConversationAt:
        """From the newest sound snapshot and the events after it. Raises `ConversationLost`."""
        started = None
        with suppress(DamagedEvent):  # folding meets it again
            started = read_start(store, stream)
        lineage = Lineage(store, stream, started)
        if not (started and started.name):
            lineage.label = store.name_of(stream) or stream
        conversation = cls(lineage, *_nearest_snapshot(lineage, at))
        if started:
            conversation.known[started.seq] = started
        conversation._fold_all(lineage.rows(conversation.state.seq, at))
        return conversation

    @property
    def label(self) -> str:
        """How an error names it."""
        return self.lineage.label

    @property
    def link(self) -> Link:
        return Link(self.lineage.stream, self.state.seq, self.hash)

    def refreshed(self) -> ConversationAt:
        """Itself, unless anyone has written since or the store has gone back."""
        lineage, seq = self.lineage, self.state.seq
        newest = lineage.store.newest(lineage.stream)
        if newest == (lineage.stream, seq, self.hash):
            return self
        if self.damage or (newest and newest.seq >= seq + SNAPSHOT_EVERY):
            return ConversationAt.load(lineage.store, lineage.stream)
        rows = lineage.rows(seq - 1)
        own = next(rows, None)
        if own is None or codec.stored_hash(own[2]) != self.hash:
            _report_going_back(lineage.label, seq)
            return ConversationAt.load(lineage.store, lineage.stream)
        conversation = ConversationAt(lineage, self.state)
        conversation.continue_from(self)
        conversation._fold_all(rows)
        return conversation

    def at(self, seq: int) -> ConversationAt:
        """The conversation as it stood just after that event."""
        if seq >= self.state.seq:
            return self
        return ConversationAt.load(self.lineage.store, self.lineage.stream, seq)

    def continue_from(self, earlier: ConversationAt) -> None:
        self.share(earlier)
        self.state = earlier.state.copy()

    def share(self, other: ConversationAt) -> None:
        """Take the other's very state and caches."""
        self.lineage, self.stream = other.lineage, other.stream
        self.state, self.hash, self.damage = other.state, other.hash, other.damage
        self.known, self.known_bytes, self.known_policy = (
            other.known,
            other.known_bytes,
            other.known_policy,
        )
        self.withdrawn, self.window, self.places = other.withdrawn, other.window, other.places
        self.last_context, self.last_body = other.last_context, other.last_body
        self.last_account, self.last_preview = other.last_account, None
        self.last_call, self.mirrored = other.last_call, other.mirrored
        self.last_digest, self.kept, self.lead = other.last_digest, other.kept, other.lead
        self.side_places = other.side_places

    def _fold_all(self, rows: Iterable[codec.Row]) -> None:
        for row in rows:
            if row[0] != self.state.seq + 1:
                self.damage = self.damage or self._missing()
                self.state.seq = row[0] - 1
            try:
                self.fold(row)
            except DamagedEvent as damage:
                self.damage = self.damage or damage.with_traceback(None)
                self.state.seq, self.hash = row[0], codec.stored_hash(row[2])

    def fold(self, row: codec.Row) -> e.Event:
        """Take in the next event. Raises `DamagedEvent`."""
        if row[0] != self.state.seq + 1:
            raise self._missing()
        event = self.lineage.decode(row)
        if type(event) is e.EventsPurged:
            self._drop_caches()  # they may hold what it erased
        self.state.apply(event)
        self.hash = codec.stored_hash(row[2])
        self.known[event.seq] = event
        self.known_bytes += len(row[2])
        self.forget_old_events()
        return event

    def _missing(self) -> DamagedEvent:
        return DamagedEvent(self.label, self.state.seq + 1, "it is missing")

    def forget_old_events(self) -> None:
        is_heavy = self.known_bytes > _MOST_KNOWN_BYTES
        if is_heavy or len(self.known) > _MOST_KNOWN_EVENTS:
            state = self.state
            recent = () if is_heavy else range(state.seq - SNAPSHOT_EVERY // 2, state.seq + 1)
            keep = (state.started, state.policy, state.prompt, state.summary, state.kept, *recent)
            self.known = {seq: event for seq in keep if (event := self.known.get(seq))}
            self.known_bytes = 0

    def in_memory(self, seq: int) -> e.Event | None:
        return self.known.get(seq)

    def event(self, seq: int, kind: type[E]) -> E:
        """An event that the state or another event points at."""
        event = self.in_memory(seq)
        if event is None:
            event = self.known[seq] = self.events_at([seq])[seq]
        if not isinstance(event, kind):
            raise DamagedEvent(self.label, seq, f"it is not a {kind.type} event")
        return event

    def events_at(self, seqs: Collection[int]) -> dict[int, e.Event]:
        found = {seq: self.in_memory(seq) for seq in seqs}
        rows = self.lineage.rows_at([seq for seq, event in found.items() if event is None])
        return {seq: event or self.lineage.decode(rows[seq]) for seq, event in found.items()}

    def events(
        self,
        after: int = 0,
        through: int = LAST_SEQ,
        types: Types = (),
        backwards: bool = False,
        page: int = 200,
    ) -> Iterator[e.Event]:
        """Lazily. The newest come from memory, which is also where a draft's own events are.

        On reaching a damaged event, it raises `DamagedEvent`.
        """
        if (damage := self.damage) and after < damage.seq <= through:
            after, through = (damage.seq, through) if backwards else (after, damage.seq - 1)
            return _ending_in(damage, self.events(after, through, types, backwards, page))
        through = min(through, self.state.seq)
        if backwards:
            return chain.from_iterable(self._backwards(after, through, types, page))
        stored = through
        recent: list[e.Event] = []
        while stored > after and (event := self.in_memory(stored)):
            if not types or event.type in types:
                recent.append(event)
            stored -= 1
        recent.reverse()
        if stored <= after:
            return iter(recent)
        rows = self.lineage.rows(after, stored, types, False, page)
        return chain(map(codec.decode, rows, repeat(self.label)), recent)

    def _backwards(
        self, after: int, seq: int, types: Types, page: int
    ) -> Iterator[Iterable[e.Event]]:
        """In runs, so that the many from the store need not each pass through here."""
        while seq > after and (event := self.in_memory(seq)):
            if not types or event.type in types:
                yield (event,)
            seq -= 1
        rows = self.lineage.rows(after, seq, types, True, page)
        yield map(codec.decode, rows, repeat(self.label))

    def newest(self, kind: type[E], after: int = 0, through: int = LAST_SEQ) -> Iterator[E]:
        """The events of one kind, newest first."""
        return self.events(after, through, (kind.type,), True, 16)  # type: ignore[return-value]

    def oldest(self, kind: type[E], after: int = 0, through: int = LAST_SEQ) -> Iterator[E]:
        return self.events(after, through, (kind.type,), False, 16)  # type: ignore[return-value]

    def sound(self, kind: type[E], after: int = 0) -> Iterator[E]:
        """Like `oldest`, but it skips a damaged event where that would raise."""
        if not self.damage:
            return self.oldest(kind, after)
        rows = self.lineage.rows(after, self.stored_seq, (kind.type,))
        return (event for event in self.lineage.decode_sound(rows) if isinstance(event, kind))

    def around(self, kind: type[E], span: e.Span, extra: int, within: e.Span) -> list[E]:
        """The events of one kind in a span, and `extra` more on either side."""
        types, (first, last) = (kind.type,), span
        before = list(islice(self.events(within[0] - 1, first - 1, types, True, extra), extra))
        found = before[::-1]
        for event in self.events(first - 1, within[1], types, False, last - first + 1 + extra):
            found.append(event)
            if event.seq > last and not (extra := extra - 1):
                break
        return found  # type: ignore[return-value]

    @property
    def stored_seq(self) -> int:
        return self.state.seq

    @property
    def started(self) -> e.ConversationStarted:
        """Its start, with the id and user that it has now."""
        state = self.state
        if not state.seq:
            raise NotFound(f"conversation {self.label} has not started")
        started = self.event(state.started or 1, e.ConversationStarted)
        if not state.reidentified:
            return started
        now = self.event(state.reidentified, e.ConversationReidentified)
        return started.model_copy(update=now.model_dump(exclude={"seq", "at"}))

    @property
    def policy(self) -> Policy:
        seq, policy = self.known_policy
        if policy is None or seq != self.state.policy:
            seq = self.state.policy
            policy = (self.event(seq, e.PolicyChanged).policy if seq else None) or _default_policy()
            self.known_policy = (seq, policy)
        return policy

    @property
    def prompt(self) -> str:
        return self.prompt_of(self.state.prompt) if self.state.prompt else ""

    def prompt_of(self, seq: int) -> str:
        """The prompt that an event set."""
        base, patch = self.prompt_events(seq)
        if patch is None:
            return base.text
        return "" if patch.erased or base.erased else patched(base.text, patch.patches)

    def prompt_events(self, seq: int) -> tuple[e.PromptChanged, e.PromptPatched | None]:
        """The whole prompt that an event set or patched, and the patch if it is one."""
        event = self.event(seq, e.Event)
        if isinstance(event, e.PromptPatched):
            return self.event(event.base, e.PromptChanged), event
        return self.event(seq, e.PromptChanged), None

    @property
    def metadata(self) -> dict[str, Any]:
        seq = self.state.metadata
        return (self.event(seq, e.MetadataChanged).metadata if seq else None) or {}

    @property
    def summary(self) -> e.HistorySummarized | None:
        """The summary in force. One that a purge erased, or a provider refused, is void."""
        seq = self.state.summary
        while seq:
            summary = self.event(seq, e.HistorySummarized)
            if not (summary.erased or seq in self.state.withheld):
                return summary
            seq = summary.previous
        return None


def _ending_in(damage: DamagedEvent, events: Iterator[e.Event]) -> Iterator[e.Event]:
    yield from events
    raise damage.with_traceback(None)


def _report_going_back(conversation: str, seq: int) -> None:
    import logging

    logging.getLogger("turnlog").warning(
        "the store has gone back: conversation %r has lost event %d, and goes on from what is left",
        conversation,
        seq,
    )


def _nearest_snapshot(lineage: Lineage, at: int) -> tuple[State, bytes]:
    for stream, after, through in reversed(lineage.segments):
        through = min(through, at)
        while through > after and (found := lineage.store.snapshot(stream, through)):
            restored = restore_snapshot(found[1])
            if restored and restored[0].seq == found[0]:
                return restored
            through = found[0] - 1
    return State(), b""
