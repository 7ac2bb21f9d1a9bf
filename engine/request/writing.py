"""Turning a body into its recipe."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile
from operator import eq
from typing import NamedTuple

import orjson

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import SIDE, RequestRecorded
from turnlog.engine.request.pieces import Items, Piece, Repeated
from turnlog.engine.request.recipe import Op, SpelledOut, defined_within, spans_cited, spelled_out

_SPANS_WORTH_COPYING = 12
_MOST_MEMBERS = 32

Place = tuple[int, int]
"""A piece's number, and the seq of the request that defined it."""


class Places(NamedTuple):
    """Where each piece is defined, by its key. A request's `new` pieces are kept apart until it is
    known to have committed, so that `stored` need never be copied.

    `last` has the newest request of each member with a context of their own, or else under None.
    """

    stored: dict[bytes, Place]
    new: dict[bytes, Place]
    last: Mapping[str | None, SpelledOut] = {}

    def of(self, piece: Piece) -> Place:
        return self.stored.get(piece.key) or self.new[piece.key]


class RecipeWriter:
    """`ops` are those of the request that the conversation will record next. It defines `pieces`,
    after which there are `count` in all."""

    def __init__(
        self, conversation: ConversationAt, body: Piece, purpose: str, member: str | None
    ) -> None:
        """Side calls have pieces of their own. Our other side tasks neither use nor define any."""
        self.seq, self.count = conversation.state.seq + 1, conversation.state.pieces
        self.pieces: list[list[Op]] = []
        self.ops: list[Op] = []
        self._sent = 0
        stored, new, lasts = self.places = _places_so_far(conversation, purpose)
        for op in body.ops:
            if type(op) is not Items:
                self._add(op)
            elif purpose in ("reply", SIDE):
                self._add_items(op.pieces)
            else:
                self._spell_out(op.pieces)
        # Each helper agent has its own context, as has each member of a group that shares none.
        contexts = 2 if purpose != SIDE and conversation.policy.group_context_sharing else 16
        if len(stored) > contexts * (self._sent + 8):
            used = (piece.key for piece in _shared_in(body))
            stored = {key: stored[key] for key in used if key in stored}
        whole, depth, last = self.ops, 0, lasts.get(member) or lasts.get(None)
        # A long chain is slow to read, so now and then a request lists everything.
        if last and _spans_in(whole) > max(last.depth, _SPANS_WORTH_COPYING):
            self.ops = _with_copies(whole, last)
            depth = last.depth + 1 if len(self.ops) < len(whole) else 0
        others = [pair for pair in lasts.items() if pair[0] != member][-_MOST_MEMBERS:]
        self.places = Places(
            stored, new, dict([*others, (member, SpelledOut(self.seq, whole, depth))])
        )

    def _add_items(self, items: Sequence[Piece | Repeated]) -> None:
        stored = self.places.stored
        span: dict[str, list[int]] | None = None
        for n, item in enumerate(items):
            if isinstance(item, Repeated):
                pieces = item.pieces
                self._sent += len(pieces)
                for start, end in pairwise([0, *item.breaks, len(pieces)]):
                    first, last = stored[pieces[start].key], stored[pieces[end - 1].key]
                    span = self._add_span(span, first, last, is_first=not (n or start))
                continue
            self._sent += 1
            if item.shared:
                place = self._place(item)
                span = self._add_span(span, place, place, is_first=not n)
                continue
            for usual in item.usual:
                self._place(usual)
            span = None
            for op in (",", *item.ops) if n else item.ops:
                self._add(op)

    def _add_span(
        self,
        before: dict[str, list[int]] | None,
        first: Place,
        last: Place,
        is_first: bool,
    ) -> dict[str, list[int]]:
        """Pieces that follow on from the span `before` them lengthen it."""
        if before and before["pieces"][1] == first[0]:
            before["pieces"][1], before["in"][1] = last[0] + 1, last[1]
            return before
        if not is_first:
            self._add(",")
        span = {"pieces": [first[0], last[0] + 1], "in": [first[1], last[1]]}
        self.ops.append(span)
        return span

    def _spell_out(self, items: Sequence[Piece | Repeated]) -> None:
        for n, piece in enumerate(_each(items)):
            for op in (",", *piece.ops) if n else piece.ops:
                self._add(op)

    def _place(self, piece: Piece) -> Place:
        """It is defined here if it has none."""
        stored, new, _ = self.places
        if place := stored.get(piece.key) or new.get(piece.key):
            return place
        self.pieces.append(piece.ops)
        new[piece.key] = place = (self.count, self.seq)
        self.count += 1
        return place

    def _add(self, op: Op) -> None:
        ops = self.ops
        if type(op) is str and ops and type(ops[-1]) is str:
            ops[-1] += op
        elif op:
            ops.append(op)


def _spans_in(ops: list[Op]) -> int:
    return sum([type(op) is dict for op in ops])


def _each(items: Sequence[Piece | Repeated]) -> Iterator[Piece]:
    for item in items:
        yield from item.pieces if isinstance(item, Repeated) else (item,)


def _shared_in(body: Piece) -> Iterator[Piece]:
    for op in body.ops:
        for piece in _each(op.pieces) if type(op) is Items else ():
            yield from (piece,) if piece.shared else piece.usual


def _with_copies(ops: list[Op], last: SpelledOut) -> list[Op]:
    """With "as_in" for each long run that the last request has too, from a span to a span."""
    theirs = last.ops
    starts = {op["pieces"][0]: n for n, op in enumerate(theirs) if type(op) is dict}
    shortened: list[Op] = []
    n = 0
    while n < len(ops):
        start = starts.get(ops[n]["pieces"][0]) if type(ops[n]) is dict else None
        length = 0 if start is None else _run_length(ops[n:], theirs[start:])
        while length and type(ops[n + length - 1]) is not dict:
            length -= 1
        if start is not None and length > 2:
            shortened.append({"as_in": last.seq, "ops": [start, start + length]})
            n += length
        else:
            shortened.append(ops[n])
            n += 1
    return shortened


def _run_length(ours: list[Op], theirs: list[Op]) -> int:
    return sum(takewhile(bool, map(eq, ours, theirs)))


def _places_so_far(conversation: ConversationAt, purpose: str) -> Places:
    """Of the pieces around the last such request, which the next one will mostly send again."""
    cached: Places | None = None
    if purpose in ("reply", SIDE):
        cached = conversation.side_places if purpose == SIDE else conversation.places
    if cached:
        cached.stored.update(cached.new)
        return Places(cached.stored, {}, cached.last)
    if not (purpose == "reply" and conversation.state.request):
        return Places({}, {})
    request = conversation.event(conversation.state.request, RequestRecorded)
    last = spelled_out(conversation, request)
    defined = defined_within(conversation, [*spans_cited(last.ops), (last.seq, last.seq)], purpose)
    stored = {orjson.dumps(ops): (number, seq) for number, seq, ops in defined}
    return Places(stored, {}, {} if request.erased else {None: last})
