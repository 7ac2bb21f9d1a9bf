"""Turning a body into its recipe."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import orjson

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import RequestRecorded
from turnlog.engine.request.pieces import Items, Piece, Repeated
from turnlog.engine.request.recipe import Op, defined_between

Place = tuple[int, int]
"""A piece's number, and the seq of the request that defined it."""


class Places(NamedTuple):
    """Where each piece is defined, by its key. A request's `new` pieces are kept apart until it is
    known to have committed, so that `stored` need never be copied."""

    stored: dict[bytes, Place]
    new: dict[bytes, Place]

    def of(self, piece: Piece) -> Place:
        return self.stored.get(piece.key) or self.new[piece.key]


class RecipeWriter:
    """`ops` are those of the request that the conversation will record next. It defines `pieces`,
    after which there are `count` in all."""

    def __init__(self, conversation: ConversationAt, body: Piece, keep: bool) -> None:
        """Without `keep` the request is a one-off, and neither uses nor defines pieces."""
        self.seq, self.count = conversation.state.seq + 1, conversation.state.pieces
        self.pieces: list[list[Op]] = []
        self.ops: list[Op] = []
        self._sent = 0
        self.places = Places(_stored_places(conversation) if keep else {}, {})
        for op in body.ops:
            if type(op) is not Items:
                self._add(op)
            elif keep:
                self._add_items(op.pieces)
            else:
                self._spell_out(op.pieces)
        # Unless members share a context, each has their own, and its pieces are needed again.
        contexts = 2 if conversation.policy.group_context_sharing else 16
        stored, new = self.places
        if len(stored) > contexts * (self._sent + 8):
            used = (piece.key for piece in _shared_in(body))
            self.places = Places({key: stored[key] for key in used if key in stored}, new)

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
        stored, new = self.places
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


def _each(items: Sequence[Piece | Repeated]) -> Iterator[Piece]:
    for item in items:
        yield from item.pieces if isinstance(item, Repeated) else (item,)


def _shared_in(body: Piece) -> Iterator[Piece]:
    for op in body.ops:
        for piece in _each(op.pieces) if type(op) is Items else ():
            yield from (piece,) if piece.shared else piece.usual


def _stored_places(conversation: ConversationAt) -> dict[bytes, Place]:
    """Of the pieces around the last request, which the next one will mostly send again."""
    cached: Places | None = conversation.places
    if cached:
        cached.stored.update(cached.new)
        return cached.stored
    if not conversation.state.request:
        return {}
    last = conversation.event(conversation.state.request, RequestRecorded)
    spans = [op["in"] for op in last.body if isinstance(op, dict)] + [(last.seq, last.seq)]
    return {
        orjson.dumps(ops): (number, seq)
        for first, end in sorted(map(tuple, spans))
        for number, seq, ops in defined_between(conversation, first, end)
    }
