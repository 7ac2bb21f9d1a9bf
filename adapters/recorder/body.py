"""A client's body, written again from pieces that cite the log."""

import itertools
from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress, takewhile
from operator import attrgetter, is_not
from typing import Any, NamedTuple

from turnlog.adapters.recorder.citing import Sources
from turnlog.adapters.recorder.request import ClientRequest, History, SentElement
from turnlog.adapters.recorder.scanning import Listing, exact
from turnlog.adapters.wire.body import shared
from turnlog.engine.align.known import Known
from turnlog.engine.log.draft import Draft
from turnlog.engine.request.pieces import Items, Piece, Repeated
from turnlog.engine.request.text import cited_prompt
from turnlog.engine.request.writing import Places


class Written(NamedTuple):
    """What is kept of one body, so that the next need not be written from nothing.

    Each element of the `history` has a piece: the first ones are in `run`, and the others in
    `rest`. The pieces cite the messages in `recorded`. `opening` has those of the `prompt`.
    """

    prompt: int
    opening: dict[SentElement, Piece]
    history: History
    recorded: Sequence[Known]
    run: Repeated
    rest: list[Piece]

    def numbered(self, places: Places) -> "Written":
        """Once the new pieces have their numbers, they lengthen the run."""
        self.run.lengthen(takewhile(attrgetter("shared"), self.rest), places.of)
        return self._replace(rest=[])


def cited_body(
    draft: Draft, call: ClientRequest, recorded: Sequence[Known]
) -> tuple[Piece, Written]:
    """`recorded` is what the log has for each of the call's keys."""
    last: Written | None = draft.last_call
    prompt, history = draft.state.prompt, call.history
    before = last.opening if last and last.prompt == prompt else {}
    is_new = prompt > draft.base_seq  # if so, it may be new on every call
    opening = [
        before.get(sent) or _instruction(draft, sent, not is_new) for sent in call.prompt_elements
    ]
    run = last.run.part(0, _unchanged(last, history, recorded)) if last else Repeated([], [], [])
    moved = _pieces_after(last, len(run.pieces)) if last else {}
    rest = []
    for n in range(len(run.pieces), len(history.elements)):
        # The newest is often edited or cut next time, and a piece that is not used again is waste.
        is_shared = n < len(history.elements) - 1
        piece = moved.get(_place(history, n, recorded))
        rest.append(piece or element_piece(call, n, recorded, is_shared))
    kept = {sent: p for sent, p in zip(call.prompt_elements, opening, strict=True) if p.shared}
    body = _whole(call, opening, [run, *rest] if run.pieces else [*rest])
    return body, Written(prompt, kept, history, recorded, run, rest)


def _unchanged(last: Written, history: History, recorded: Sequence[Known]) -> int:
    """How many elements start both calls, and cite the same messages in both."""
    count = min(_shared_start(last.history.elements, history.elements), len(last.run.pieces))
    keys = _shared_start(last.recorded, recorded)
    count = min(count, bisect_left(history.starts, keys))
    is_split = count and history.starts[count - 1] + len(history.elements[count - 1].keys) > keys
    return count - bool(is_split)


def _shared_start(a: Sequence[object], b: Sequence[object]) -> int:
    return next(compress(itertools.count(), map(is_not, a, b)), min(len(a), len(b)))


def _pieces_after(last: Written, start: int) -> dict[tuple[SentElement, int], Piece]:
    """For a client that has changed something earlier, or dropped it."""
    pieces = last.run.pieces
    return {_place(last.history, n, last.recorded): pieces[n] for n in range(start, len(pieces))}


def _place(history: History, n: int, recorded: Sequence[Known]) -> tuple[SentElement, int]:
    sent = history.elements[n]
    return sent, recorded[history.starts[n]].seq if sent.keys else 0


def literal_body(call: ClientRequest) -> Piece:
    """For a side call, whose messages the log does not have. Each is stored once all the same."""
    opening = [Piece([exact(sent.value)], shared=True) for sent in call.prompt_elements]
    return _whole(
        call, opening, [Piece([exact(sent.value)], True) for sent in call.history.elements]
    )


def element_piece(call: ClientRequest, n: int, recorded: Sequence[Known], shared: bool) -> Piece:
    sent, start = call.history.elements[n], call.history.starts[n]
    messages = [m for known in recorded[start : start + len(sent.keys)] for m in known.messages]
    value = Sources.of(messages).cite(sent.value) if messages else exact(sent.value)
    return Piece([value], shared)


def _instruction(draft: Draft, sent: SentElement, shared: bool) -> Piece:
    if not sent.messages:
        return Piece([exact(sent.value)], shared=True)
    return Piece([Sources([cited_prompt(draft)]).cite(sent.value)], shared)


def _whole(call: ClientRequest, opening: list[Piece], pieces: Sequence[Piece | Repeated]) -> Piece:
    fields: dict[str, Any] = {}
    history = [*opening[bool(call.prompt_field) :], *pieces]
    for name, value in call.members.items():
        if isinstance(value, Listing):
            fields[name] = [Items(history)] if history else []
        elif name == call.wire.history and history:  # a question, given as text alone
            fields[name] = Items(history)
        elif name == call.wire.prompt and call.prompt_field:
            fields[name] = Items(opening[:1])
        else:
            value.written = value.written or shared(exact(value.parsed))
            fields[name] = value.written
    return Piece([fields])
