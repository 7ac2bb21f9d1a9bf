"""The recipe that a request is stored as, and splicing its bytes back together.

A recipe is a list of operations, whose meanings are frozen forever:

    "text"                                   a literal
    [seq, path] or [seq, path, start, end]   a JSON-escaped slice of a string in an event
    [seq, path, "json"]                      a string in an event that is itself a JSON value
    {"pieces": [a, b], "in": [seq, seq]}     pieces a to b-1, joined by commas
    {"as_in": seq, "ops": [a, b]}            operations a to b-1 of an earlier request

A piece is a list of the first three. Requests define pieces, numbered from 0 through the
conversation, and "in" names the requests that defined a and b-1. A request defines a piece only
for what is new, so its size does not depend on how much history it sends. Where its pieces are
scattered, "as_in" spares it listing them again. That counts the earlier request's operations with
their own "as_in" spelled out.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import merged_spans
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.events import RequestRecorded, Span

ERASED = "[erased]"
AS_JSON = "json"
_ERASED_VALUE = f'"{ERASED}"'
_MOST_ERASED_PIECES = 1_000_000

Op = Any


def defined_by(request: RequestRecorded) -> Iterator[tuple[int, list[Op]]]:
    return enumerate(request.pieces, request.piece_count - len(request.pieces))


def defined_within(
    conversation: ConversationAt, spans: Iterable[Span], purpose: str
) -> Iterator[tuple[int, int, list[Op]]]:
    """The number, the request's seq and the operations of each piece that was defined there."""
    for first, last in merged_spans(spans):
        for request in conversation.events(first - 1, last, (RequestRecorded.type,)):
            assert isinstance(request, RequestRecorded)
            for number, ops in defined_by(request) if request.purpose == purpose else ():
                yield number, request.seq, ops


def spans_cited(ops: Iterable[Op]) -> list[Span]:
    return [(op["in"][0], op["in"][1]) for op in ops if isinstance(op, dict)]


class SpelledOut(NamedTuple):
    """The `ops` of request `seq` with no "as_in", and how many earlier requests that took."""

    seq: int
    ops: list[Op]
    depth: int


def spelled_out(conversation: ConversationAt, request: RequestRecorded) -> SpelledOut:
    chain = [request]
    while seq := next((op["as_in"] for op in chain[-1].ops if _is_copy(op)), 0):
        if seq >= chain[-1].seq:
            raise LookupError(seq)
        chain.append(conversation.event(seq, RequestRecorded))
    is_lost = len(chain) > 1 and not chain[-1].body  # to a purge
    ops: list[Op] = []
    for link in reversed(chain):
        earlier, ops = ops, []
        for op in link.ops:
            if _is_copy(op):
                ops += [_ERASED_VALUE] if is_lost else earlier[slice(*op["ops"])]
            else:
                ops.append(op)
    return SpelledOut(request.seq, ops, len(chain) - 1)


def _is_copy(op: Op) -> bool:
    return isinstance(op, dict) and "as_in" in op


class Rebuilt(NamedTuple):
    """If `erased`, a purge took part of the request: `body` is the rest, and cannot be verified."""

    body: bytes
    verified: bool
    erased: bool


def rebuild(conversation: ConversationAt, request: RequestRecorded) -> Rebuilt:
    """The bytes that were sent. It only splices: no policy, counter or renderer runs."""
    try:
        ops = list(_expand(conversation, spelled_out(conversation, request).ops, request.purpose))
        rows = conversation.lineage.rows_at({op[0] for op in ops if not isinstance(op, str)})
        events = {seq: orjson.loads(row[2]) for seq, row in rows.items()}
        body = b"".join([op.encode() if type(op) is str else _slice(events, *op) for op in ops])
    except (LookupError, TypeError, ValueError):
        problem = "its recipe cites something that is not there"
        raise DamagedEvent(conversation.label, request.seq, problem) from None
    return Rebuilt(body, sha256(body).hexdigest() == request.sha256, request.erased)


def _expand(conversation: ConversationAt, ops: Sequence[Op], purpose: str) -> Iterator[Op]:
    pieces = {n: piece for n, _, piece in defined_within(conversation, spans_cited(ops), purpose)}
    for op in ops:
        if not isinstance(op, dict):
            yield op
            continue
        numbers = range(*op["pieces"])
        if len(numbers) > len(pieces) + _MOST_ERASED_PIECES:
            raise LookupError(op)
        for n, number in enumerate(numbers):
            if n:
                yield ","
            yield from pieces.get(number, (_ERASED_VALUE,))


def _slice(events: dict[int, Any], seq: int, path: str, *part: Any) -> bytes:
    value, is_json = events[seq], part == (AS_JSON,)
    if "erased" in value:
        return (_ERASED_VALUE if is_json else ERASED).encode()
    for step in path.split("."):
        value = value[int(step) if isinstance(value, list) else step]
    if is_json:
        return str.encode(value)
    return orjson.dumps(value[slice(*part)] if part else value)[1:-1]
