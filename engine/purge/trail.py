"""Following what was derived from erased events.

Requests cite text and never copy it, so erasing an event takes it out of every request at once.
What is left to find is what was computed from it: summaries, digests, a turn's notes.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from turnlog.engine.log import codec
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.events import EVENT_TYPES
from turnlog.engine.purge.choice import Target
from turnlog.engine.request.recipe import Op, defined_by

Groups = Collection[int] | None
"""Which of an event's erasable groups to erase, by number from 1. None is all of them."""

DIGESTS: Groups = (2,)
"""A request's digest, or an imported conversation's fingerprint."""

_DERIVABLE = (
    *(e.HistorySummarized, e.SummaryFailed, e.TurnGuided, e.MessageModerated),
    *(e.ReplyProgressed, e.RequestRecorded, e.ResponseRecorded),
    *(e.MessageAnnotated, e.PromptPatched, e.HistoryKept),
)
_EVENTS_BESIDE = 8
_IDENTITIES = (e.ConversationStarted, e.ConversationReidentified)


class Trail:
    """What a purge takes from one stream. It can be followed further as the stream grows.

    `to_erase` has the stream's own events that still hold some of it. `inherits` says that the
    stream is a fork, and shows text that is being erased in an ancestor.
    """

    def __init__(
        self, conversation: ConversationAt, target: Target, ancestors: Mapping[str, Trail]
    ) -> None:
        self.target = target
        self.to_erase: dict[int, Groups] = {}
        self.inherits = False
        seqs = {*target.seqs, *_side_call_before(conversation, target.seqs)}
        self._seqs = set(seqs)
        self._spans: list[e.Span] = []
        self._text_seqs: set[int] = set()  # those of `to_erase` that a fork could show
        self._lost_recipes: list[e.Span] = []
        self._pieces: dict[int, int] = {}  # by number, the seq of the request that defined it
        self._requests: set[int] = set()  # which sent erased text
        self._takes_side_calls = False
        self._answered: set[int] = set()  # the requests whose replies are erased
        for stream, after, through in conversation.lineage.segments[:-1]:
            if stream in ancestors:
                self._inherit(ancestors[stream], (after + 1, through))
        for seq in seqs:
            with suppress(DamagedEvent):
                self._answered.add(_request_answered(conversation, seq))
        self._answered.discard(0)
        starts = [*self._seqs, *self._answered, *(first for first, _ in self._spans)]
        # A side call cites nothing, so it may hold a copy of any message, even one sent beside it.
        if message := next(_messages_among(conversation, sorted(target.seqs)), 0):
            self._takes_side_calls = True
            starts.append(message - _EVENTS_BESIDE)
        self._is_empty = target.whole or not starts
        self._through = max(min(starts, default=0) - 1, conversation.lineage.inherited_through)

    def _inherit(self, ancestor: Trail, span: e.Span) -> None:
        last = span[1]
        self._takes_side_calls |= ancestor.target.whole or ancestor._takes_side_calls
        if ancestor.target.whole:
            self._spans.append(span)
            self._lost_recipes.append(span)
            self.inherits = True
            return
        self.inherits |= any(seq <= last for seq in ancestor._text_seqs)
        self._seqs.update(seq for seq in ancestor._seqs if seq <= last)
        self._lost_recipes += [lost for lost in ancestor._lost_recipes if lost[1] <= last]
        self._pieces |= {n: seq for n, seq in ancestor._pieces.items() if seq <= last}
        self._requests.update(seq for seq in ancestor._requests if seq <= last)

    def follow(self, conversation: ConversationAt) -> None:
        """Read the events that it has not seen yet."""
        if self._is_empty:
            return
        for row in conversation.lineage.rows(self._through, conversation.state.seq, page=1_000):
            try:
                self._take(conversation.lineage.decode(row), row)
            except DamagedEvent as damage:
                self._take_damaged(row, damage)
        self._through = conversation.state.seq

    def erase_unfinished_reply(self, conversation: ConversationAt) -> bool:
        """If the running turn's reply may be repeating erased text, take what it has saved.

        Returns whether it does.
        """
        state = conversation.state
        was_sent = state.request > state.turn and state.request in self._requests
        if not (
            was_sent
            or (state.turn and self.has(state.turn_question))
            or state.request in self._answered
        ):
            return False
        for progress in conversation.sound(e.ReplyProgressed, state.turn or state.saved_reply):
            self.to_erase[progress.seq] = None
        return True

    def has(self, seq: int) -> bool:
        return seq in self._seqs or any(first <= seq <= last for first, last in self._spans)

    def _take(self, event: e.Event, row: codec.Row) -> None:
        groups: Groups = None
        if isinstance(event, e.RequestRecorded):
            if event.seq in self._seqs or (event.purpose == e.SIDE and self._takes_side_calls):
                self._lost_recipes.append((event.seq, event.seq))
                self._requests.add(event.seq)
            elif self._sent_erased_text(event):
                groups = DIGESTS
            else:
                return
        elif event.seq in self._seqs or self._is_derived(event):
            self._seqs.add(event.seq)
        else:
            return
        if codec.erase(row[2], groups) != row[2]:
            self.to_erase[event.seq] = groups
            if not isinstance(event, _IDENTITIES):
                self._text_seqs.add(event.seq)

    def _take_damaged(self, row: codec.Row, damage: DamagedEvent) -> None:
        """One that may have been derived from the text goes, since nothing can show otherwise."""
        seq, kind, _ = row
        if seq not in self._seqs and kind in EVENT_TYPES and EVENT_TYPES[kind] not in _DERIVABLE:
            warnings.warn(f"the purge could not check one event: {damage}", stacklevel=1)
            return
        self.to_erase[seq] = None
        self._text_seqs.add(seq)
        self._lost_recipes.append((seq, seq))

    def _sent_erased_text(self, request: e.RequestRecorded) -> bool:
        for number, ops in defined_by(request):
            if any(map(self._cites, ops)):
                self._pieces[number] = request.seq
        if self.has(request.question) or any(map(self._cites, request.ops)):
            self._requests.add(request.seq)
        return request.seq in self._requests

    def _cites(self, op: Op) -> bool:
        if isinstance(op, dict) and "as_in" in op:
            return op["as_in"] in self._requests or _overlaps(
                (op["as_in"],) * 2, self._lost_recipes
            )
        if isinstance(op, dict):
            has_piece = not self._pieces.keys().isdisjoint(range(*op["pieces"]))
            return has_piece or _overlaps(op["in"], self._lost_recipes)
        return not isinstance(op, str) and self.has(op[0])

    def _is_derived(self, event: e.Event) -> bool:
        match event:
            case e.HistorySummarized():
                return self.has(event.previous) or any(map(self._is_within, event.covers))
            case e.HistoryKept():
                return any(map(self.has, event.stubbed))
            case e.SummaryFailed():
                return self._is_within(event.span)
            case e.TurnGuided():
                return self.has(event.question)
            case e.MessageModerated() | e.MessageAnnotated():
                return self.has(event.message)
            case e.PromptPatched():
                return self.has(event.base)
            case e.ReplyProgressed():
                return event.request in self._answered
            case e.ResponseRecorded():
                return event.request in self._answered or event.request in self._requests
            case e.MessageAdded(role="tool"):
                return any(map(self.has, event.quotes))
            case e.MessageAdded(content="", error=str()):  # a refusal can echo the request
                return event.request in self._requests
        return False

    def _is_within(self, span: e.Span) -> bool:
        first, last = span
        return _overlaps(span, self._spans) or any(first <= seq <= last for seq in self._seqs)


def _overlaps(span: e.Span, others: list[e.Span]) -> bool:
    return any(first <= span[1] and span[0] <= last for first, last in others)


def _side_call_before(conversation: ConversationAt, seqs: Collection[int]) -> Iterator[int]:
    """The prompt and messages of a side call that got in just ahead of the chat's first call."""
    for seq in islice(_messages_among(conversation, sorted(seqs)), 1):
        with suppress(DamagedEvent):
            for found in conversation.oldest(
                e.MessagesWithdrawn, max(seq - _EVENTS_BESIDE, 0), seq
            ):
                if found.reason == "side_call":
                    kinds = (e.MessageAdded.type, e.PromptChanged.type)
                    yield from (event.seq for event in conversation.events(0, found.span[1], kinds))


def _messages_among(conversation: ConversationAt, seqs: list[int]) -> Iterator[int]:
    rows = (row for seq in seqs for row in conversation.lineage.rows(seq - 1, seq))
    return (seq for seq, kind, _ in rows if kind == e.MessageAdded.type)


def _request_answered(conversation: ConversationAt, seq: int) -> int:
    """The request whose reply, or part of whose reply, an event holds. 0 if there is none."""
    event = conversation.events_at([seq])[seq]
    if isinstance(event, e.MessageModerated):
        event = conversation.events_at([event.message])[event.message]
    return event.request if isinstance(event, e.MessageAdded | e.ReplyProgressed) else 0
