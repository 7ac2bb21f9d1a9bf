"""The recipe that a request is stored as, and splicing its bytes back together.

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

ERASED = "[erased]"
_MOST_ERASED_PIECES = 1_000_000

Op = Any


def defined_by(request: RequestRecorded) -> Iterator[tuple[int, list[Op]]]:
    return enumerate(request.pieces, request.piece_count - len(request.pieces))


def defined_between(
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
        pieces = {number: piece for number, _, piece in defined_between(conversation, *op["in"])}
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
