"""A client's body, written again from pieces that cite the log."""

from collections.abc import Sequence
from typing import Any

from turnlog.adapters.recorder.citing import Sources
from turnlog.adapters.recorder.request import ClientRequest, SentElement
from turnlog.adapters.recorder.scanning import exact
from turnlog.adapters.wire.body import shared
from turnlog.engine.align.known import Known
from turnlog.engine.log.draft import Draft
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.text import cited_prompt

Written = dict[tuple[SentElement, int], Piece]
"""The pieces of a call, by their element and the seq of what they cite."""


def cited_body(draft: Draft, call: ClientRequest, recorded: Sequence[Known]) -> Piece:
    """`recorded` is what the log has for each of the call's keys."""
    last: Written = draft.last_call or {}
    written: Written = {}
    prompt = draft.state.prompt
    is_new = prompt > draft.base_seq  # if so, it may be new on every call
    opening = []
    for sent in call.prompt_elements:
        piece = last.get((sent, prompt)) or _instruction(draft, sent, shared=not is_new)
        opening.append(piece)
        if piece.shared:
            written[sent, prompt] = piece
    # The newest is often edited or cut next time, and a piece that is never used again is waste.
    newest = len(call.elements) - 1
    pieces = []
    for n, (sent, start) in enumerate(zip(call.elements, call.starts, strict=True)):
        place = (sent, recorded[start].messages[0].seq if sent.keys else 0)
        piece = last.get(place) or element_piece(call, n, recorded, shared=n < newest)
        pieces.append(piece)
        if piece.shared:
            written[place] = piece
    draft.last_call = written
    return _whole(call, opening, pieces)


def literal_body(call: ClientRequest) -> Piece:
    """For a side call, whose messages the log does not have. Each is stored once all the same."""
    opening = [Piece([exact(sent.value)], shared=True) for sent in call.prompt_elements]
    return _whole(call, opening, [Piece([exact(sent.value)], True) for sent in call.elements])


def element_piece(call: ClientRequest, n: int, recorded: Sequence[Known], shared: bool) -> Piece:
    sent, start = call.elements[n], call.starts[n]
    messages = [m for known in recorded[start : start + len(sent.keys)] for m in known.messages]
    value = Sources.of(messages).cite(sent.value) if messages else exact(sent.value)
    return Piece([value], shared)


def _instruction(draft: Draft, sent: SentElement, shared: bool) -> Piece:
    if not sent.messages:
        return Piece([exact(sent.value)], shared=True)
    return Piece([Sources([cited_prompt(draft)]).cite(sent.value)], shared)


def _whole(call: ClientRequest, opening: list[Piece], pieces: list[Piece]) -> Piece:
    fields: dict[str, Any] = {}
    history = [*opening[bool(call.prompt_field) :], *pieces]
    for name, value in call.members.items():
        if isinstance(value, list):
            fields[name] = [Items(history)] if history else []
        elif name == call.wire.history and history:  # a question, given as text alone
            fields[name] = Items(history)
        elif name == call.wire.prompt and call.prompt_field:
            fields[name] = Items(opening[:1])
        else:
            fields[name] = shared(exact(value.parsed))
    return Piece([fields])
