"""Purging: erasing text for good, with all that was derived from it, and leaving the chain whole.

Requests cite text and never copy it, so erasing an event takes it out of every request at once.
What is left to find is what was computed from it: summaries, digests, a turn's notes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from turnlog.engine import events as e
from turnlog.engine.errors import Conflict, NotFound
from turnlog.engine.handle import Handle, conversation_id
from turnlog.engine.log import codec
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.journal import Journal, now
from turnlog.engine.log.lineage import Lineage
from turnlog.engine.log.store import Erasure, scan
from turnlog.engine.request.recipe import Op, defined_by
from turnlog.engine.turn import lease

_DIGEST_GROUP = (2,)
_ATTEMPTS = 20
Chosen = tuple[set[str], dict[str, set[int]]]
"""Whole streams, and single messages by the stream that holds them."""


@dataclass(frozen=True, slots=True)
class Purged:
    """The ids of the conversations that were purged, and of others (forks, and a parent whose
    message was named through its fork) that shared what was erased."""

    conversations: list[str]
    forks: list[str]
    events: int


@dataclass(slots=True)
class _Plan:
    """For one stream: the events to erase, each with its groups (None for all)."""

    groups: dict[int, Collection[int] | None] = field(default_factory=dict)
    whole: bool = False
    inherited_through: int = 0
    """The last seq that it has from a stream which is erased whole."""


def purge(journal: Journal, choose: Callable[[], Chosen]) -> tuple[Purged, list[str]]:
    """Erase what is chosen. Also returns every stream that it touched."""
    for _ in range(_ATTEMPTS):
        streams, messages = choose()
        heads = _affected(journal, {*streams, *messages})
        # A running turn holds the old text and could write it again, and its reply may be chosen.
        if running := [h for h in heads.values() if h.state.turn and not h.state.deleted]:
            for head in running:
                journal.write(Handle.of(journal, head), lease.close_now)
            continue
        plans = {
            stream: _Plan(whole=True) if stream in streams else _plan(head, streams, messages)
            for stream, head in heads.items()
            if _holds(head, streams, messages)
        }
        ids = {stream: _id(journal, heads[stream]) for stream in plans}
        erasures = [_erasure(heads[stream], plan) for stream, plan in plans.items()]
        if journal.store.erase(erasures):
            journal.forget()
            named = [stream for stream in plans if stream in streams or stream in messages]
            purged = Purged(
                [ids[stream] for stream in named],
                [id for stream, id in ids.items() if stream not in named],
                sum(_count(heads[stream], plan) for stream, plan in plans.items()),
            )
            return purged, list(plans)
    raise Conflict("the conversation kept changing while it was being purged; try again")


def wordings(head: Head, seq: int) -> dict[str, set[int]]:
    """A message and those that it is an edit of, by the streams that hold them."""
    found: dict[str, set[int]] = defaultdict(set)
    while seq or not found:
        message = next(head.oldest(e.MessageAdded, seq - 1, seq), None)
        if message is None:
            raise NotFound(f"conversation {head.lineage.label} has no message {seq}")
        found[head.lineage.holder(seq)].add(seq)
        seq = message.replaces
    return found


def of_user(journal: Journal, user: str) -> Chosen:
    """The streams that a user owns, and their messages, with the replies, in anyone else's."""
    streams: set[str] = set()
    messages: dict[str, set[int]] = defaultdict(set)
    for row in scan(journal.store, types=(e.ConversationStarted.type, e.MessageAdded.type)):
        if row.stream in streams or not (b'"user":"' in row.data or b'"member":"' in row.data):
            continue
        event = codec.decode(row.row, row.stream)
        if isinstance(event, e.ConversationStarted) and event.user == user:
            streams.add(row.stream)
        elif isinstance(event, e.MessageAdded) and event.member == user:
            messages[row.stream].add(row.seq)
    return streams, messages


def _affected(journal: Journal, streams: set[str]) -> dict[str, Head]:
    forks = [
        row.stream
        for row in scan(journal.store, types=(e.ConversationStarted.type,))
        if b'"ancestry":' in row.data
        and isinstance(started := codec.decode(row.row, row.stream), e.ConversationStarted)
        and any(ancestor in streams for ancestor, _ in started.ancestry)
    ]
    return {stream: Head.load(journal.store, stream) for stream in (*sorted(streams), *forks)}


def _holds(head: Head, streams: Collection[str], messages: Mapping[str, set[int]]) -> bool:
    return any(
        stream in streams or any(seq <= through for seq in messages.get(stream, ()))
        for stream, _, through in head.lineage.segments
    )


def _plan(head: Head, streams: Collection[str], messages: Mapping[str, set[int]]) -> _Plan:
    """Follow what derives from the erased events, forward through the whole lineage."""
    taint = _Taint()
    for stream, after, through in head.lineage.segments:
        if stream in streams:
            taint.spans.append((after + 1, through))
            taint.pieces.update(range(head.at(after).state.pieces, head.at(through).state.pieces))
        taint.seqs.update(seq for seq in messages.get(stream, ()) if seq <= through)
    plan = _Plan(dict.fromkeys(taint.seqs))
    plan.inherited_through = max((last for _, last in taint.spans), default=0)
    for seq in list(taint.seqs):
        if request := head.event(seq, e.MessageAdded).request:
            taint.answered.add(request)
    starts = [*taint.seqs, *taint.answered, *(first for first, _ in taint.spans)]
    for event in head.events(min(starts, default=head.state.seq + 1) - 1, page=1_000):
        if isinstance(event, e.RequestRecorded):
            if taint.request(event):
                plan.groups[event.seq] = _DIGEST_GROUP
        elif taint.derived(event):
            taint.seqs.add(event.seq)
            plan.groups[event.seq] = None
    own = head.lineage.segments[-1][1]
    plan.groups = {seq: groups for seq, groups in plan.groups.items() if seq > own}
    return plan


@dataclass(slots=True)
class _Taint:
    seqs: set[int] = field(default_factory=set)
    spans: list[e.Span] = field(default_factory=list)
    pieces: set[int] = field(default_factory=set)
    requests: set[int] = field(default_factory=set)
    answered: set[int] = field(default_factory=set)
    """The requests whose replies are being erased."""

    def has(self, seq: int) -> bool:
        return seq in self.seqs or any(first <= seq <= last for first, last in self.spans)

    def within(self, span: e.Span) -> bool:
        first, last = span
        overlaps = any(a <= last and first <= b for a, b in self.spans)
        return overlaps or any(first <= seq <= last for seq in self.seqs)

    def request(self, request: e.RequestRecorded) -> bool:
        self.pieces.update(n for n, ops in defined_by(request) if any(map(self._cites, ops)))
        if self.has(request.question) or any(map(self._cites, request.body)):
            self.requests.add(request.seq)
        return request.seq in self.requests

    def _cites(self, op: Op) -> bool:
        if isinstance(op, dict):
            return not self.pieces.isdisjoint(range(*op["pieces"]))
        return not isinstance(op, str) and self.has(op[0])

    def derived(self, event: e.Event) -> bool:
        match event:
            case e.HistorySummarized():
                return self.has(event.previous) or any(map(self.within, event.covers))
            case e.SummaryFailed():
                return self.within(event.span)
            case e.TurnGuided():
                return self.has(event.question)
            case e.MessageModerated():
                return self.has(event.message)
            case e.ReplyProgressed():
                return event.request in self.answered
            case e.ResponseRecorded():
                return event.request in self.answered or event.request in self.requests
            case e.MessageAdded(role="tool"):
                return any(map(self.has, event.quotes))
            case e.MessageAdded(content="", error=str()):  # a refusal can echo the request
                return event.request in self.requests
        return False


def _erasure(head: Head, plan: _Plan) -> Erasure:
    draft = Draft(head, now())
    if plan.whole and not draft.state.deleted:
        draft.record(e.ConversationDeleted(**draft.stamp()))
    elif not plan.whole:
        # Its policy may be an erased parent's, and without it members could see each other.
        texts = {"global_system_prompt": "", "end_notice": ""}
        if 0 < head.state.policy <= plan.inherited_through:
            policy = head.policy.model_copy(update=texts)
            draft.record(e.PolicyChanged(**draft.stamp(), policy=policy))
    draft.record(
        e.EventsPurged(**draft.stamp(), whole=plan.whole, events=tuple(sorted(plan.groups)))
    )
    return Erasure(draft.batch, _erased_rows(head, plan), plan.whole)


def _erased_rows(head: Head, plan: _Plan) -> Iterator[codec.Row]:
    own = Lineage(head.lineage.store, head.lineage.stream, None)
    first = 0 if plan.whole else min(plan.groups, default=head.state.seq + 1) - 1
    for seq, kind, data in own.rows(first, head.state.seq, page=1_000):
        if plan.whole or seq in plan.groups:
            yield seq, kind, codec.erase(data, plan.groups.get(seq))


def _count(head: Head, plan: _Plan) -> int:
    return head.state.seq - head.lineage.segments[-1][1] if plan.whole else len(plan.groups)


def _id(journal: Journal, head: Head) -> str:
    started = head.started
    return (
        conversation_id(journal, started.name, started.generation) if started.name else "(purged)"
    )
