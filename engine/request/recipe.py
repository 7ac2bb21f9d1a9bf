"""Storing a request as a recipe, and splicing its bytes back together.

A recipe is a list of three operations, frozen forever:

    "text"                                   a literal
    [seq, path] or [seq, path, start, end]   a JSON-escaped slice of a string in an event
    {"pieces": [a, b], "in": [seq, seq]}     pieces a to b-1, joined by commas

A piece is a list of the first two. Requests define pieces, numbered from 0 through the
conversation, and "in" names the requests that defined a and b-1. A request defines a piece only
for what is new, so its size does not depend on how much history it sends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.events import RequestRecorded
from turnlog.engine.request.text import Cite, RawJson, Text

ERASED = "[erased]"
_MOST_ERASED_PIECES = 1_000_000

Op = Any
_Places = dict[bytes, tuple[int, int]]
"""For each piece's key: its number, and the seq of the request that defined it."""
# orjson never writes a NUL, so one marks where a cited value goes.
_HOLE = orjson.Fragment(b"\0")


class Piece:
    """JSON values, comma-separated: as bytes, and as the operations that give those bytes.

    A piece that is not `shared` is spelled out in its request. It may stand in for a `usual`
    piece, which is defined all the same so that later requests find the numbers unbroken.
    """

    __slots__ = ("data", "key", "ops", "shared", "usual")

    def __init__(
        self, values: Sequence[Any], shared: bool = False, usual: Sequence[Piece] = ()
    ) -> None:
        holes: list[Text | RawJson | Items] = []

        def hole(value: Any) -> orjson.Fragment:
            if not isinstance(value, Text | RawJson | Items):
                raise TypeError(f"{type(value).__name__} is not JSON")
            holes.append(value)
            return _HOLE

        frame = orjson.dumps(values, default=hole)[1:-1].split(b"\0")
        self.ops: list[Op] = []
        chunks: list[bytes] = []
        literal = frame[0]
        for filling, following in zip(holes, frame[1:], strict=True):
            for span in _spans(filling):
                if isinstance(span, bytes):
                    literal += span
                    continue
                if isinstance(span, Items):
                    chunks += (literal, b",".join([piece.data for piece in span.pieces]))
                    self.ops += (literal.decode(), span)
                else:
                    seq, path, value, start = span
                    chunks += (literal, orjson.dumps(value)[1:-1])
                    cite = [seq, path] if start is None else [seq, path, start, start + len(value)]
                    self.ops += (literal.decode(), cite) if literal else (cite,)
                literal = b""
            literal += following
        self.ops.append(literal.decode())
        self.data: bytes = b"".join(chunks) + literal
        self.shared, self.usual = shared, usual
        self.key = orjson.dumps(self.ops) if shared else b""


class Items:
    """Pieces in a row, as the items of an array or as one value. Only a body may hold them."""

    __slots__ = ("pieces",)

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces


def _spans(filling: Text | RawJson | Items) -> Sequence[bytes | Cite | Items]:
    if isinstance(filling, Items):
        return (filling,)
    if isinstance(filling, RawJson):
        return [span.encode() if isinstance(span, str) else span for span in filling.spans]
    spans = [orjson.dumps(span)[1:-1] if isinstance(span, str) else span for span in filling.spans]
    return (b'"', *spans, b'"')


class RecipeWriter:
    """Turns a body into the recipe of the request that `conversation` will record next."""

    def __init__(self, conversation: ConversationAt, body: Piece, keep: bool) -> None:
        """Without `keep` the request is a one-off, and neither uses nor defines pieces."""
        self.seq, self.count = conversation.state.seq + 1, conversation.state.pieces
        self.pieces: list[list[Op]] = []
        self.ops: list[Op] = []
        self.places: _Places = {}
        if keep:
            self.places = (
                _places(conversation) if conversation.pieces is None else conversation.pieces.copy()
            )
        for op in body.ops:
            if not isinstance(op, Items):
                self._add(op)
            elif keep:
                self._add_items(op.pieces)
            else:
                self._add_all(op.pieces)
        sent = [op.pieces for op in body.ops if isinstance(op, Items)]
        contexts = (
            2 if conversation.policy.group_context_sharing else 16
        )  # or each member has their own
        if len(self.places) > contexts * (sum(map(len, sent)) + 8):
            used = (p for pieces in sent for piece in pieces for p in (piece, *piece.usual))
            self.places = {piece.key: self.places[piece.key] for piece in used if piece.shared}

    def _add_items(self, pieces: Sequence[Piece]) -> None:
        places = self.places
        numbers, seqs, separator = [0, -1], [0, 0], ""
        end = -1  # the number that would continue the range before it
        for piece in pieces:
            if not piece.shared:
                for usual in piece.usual:
                    if usual.key not in places:
                        self._define(usual)
                self._add(separator, *piece.ops)
                end, separator = -1, ","
                continue
            number, seq = places.get(piece.key) or self._define(piece)
            if number != end:
                numbers, seqs = [number, 0], [seq, 0]
                self._add(separator, {"pieces": numbers, "in": seqs})
                separator = ","
            numbers[1] = end = number + 1
            seqs[1] = seq

    def _add_all(self, pieces: Sequence[Piece]) -> None:
        for n, piece in enumerate(pieces):
            self._add("," if n else "", *piece.ops)

    def _define(self, piece: Piece) -> tuple[int, int]:
        self.pieces.append(piece.ops)
        self.places[piece.key] = place = (self.count, self.seq)
        self.count += 1
        return place

    def _add(self, *ops: Op) -> None:
        for op in ops:
            if isinstance(op, str) and self.ops and isinstance(self.ops[-1], str):
                self.ops[-1] += op
            elif op:
                self.ops.append(op)


def _places(conversation: ConversationAt) -> _Places:
    """The pieces around the last request, which the next one will mostly send again."""
    if not conversation.state.request:
        return {}
    last = conversation.event(conversation.state.request, RequestRecorded)
    spans = [op["in"] for op in last.body if isinstance(op, dict)] + [(last.seq, last.seq)]
    return {
        orjson.dumps(ops): (number, seq)
        for first, end in sorted(map(tuple, spans))
        for number, seq, ops in _defined(conversation, first, end)
    }


def defined_by(request: RequestRecorded) -> Iterator[tuple[int, list[Op]]]:
    return enumerate(request.pieces, request.piece_count - len(request.pieces))


def _defined(
    conversation: ConversationAt, first: int, last: int
) -> Iterator[tuple[int, int, list[Op]]]:
    for request in conversation.events(first - 1, last, (RequestRecorded.type,)):
        assert isinstance(request, RequestRecorded)
        for number, ops in defined_by(request):
            yield number, request.seq, ops


class Rebuilt(NamedTuple):
    """If `erased`, a purge took part of the request: `body` is the rest, and cannot be verified."""

    body: bytes
    verified: bool
    erased: bool


def rebuild(conversation: ConversationAt, request: RequestRecorded) -> Rebuilt:
    """The bytes that were sent. It only splices: no policy, counter or renderer runs."""
    try:
        ops = list(_expand(conversation, request.body))
        rows = conversation.lineage.rows_at({op[0] for op in ops if not isinstance(op, str)})
        events = {seq: orjson.loads(row[2]) for seq, row in rows.items()}
        body = b"".join([op.encode() if type(op) is str else _slice(events, *op) for op in ops])
    except (LookupError, TypeError, ValueError):
        problem = "its recipe cites something that is not there"
        raise DamagedEvent(conversation.label, request.seq, problem) from None
    return Rebuilt(body, sha256(body).hexdigest() == request.sha256, request.erased)


def _expand(conversation: ConversationAt, ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        if not isinstance(op, dict):
            yield op
            continue
        pieces = {number: piece for number, _, piece in _defined(conversation, *op["in"])}
        numbers = range(*op["pieces"])
        if len(numbers) > len(pieces) + _MOST_ERASED_PIECES:
            raise LookupError(op)
        for n, number in enumerate(numbers):
            if n:
                yield ","
            yield from pieces.get(number, (f'"{ERASED}"',))


def _slice(
    events: dict[int, Any], seq: int, path: str, start: int | None = None, end: int | None = None
) -> bytes:
    value = events[seq]
    if "erased" in value:
        return ERASED.encode()
    for step in path.split("."):
        value = value[int(step) if isinstance(value, list) else step]
    return orjson.dumps(value[start:end])[1:-1]
