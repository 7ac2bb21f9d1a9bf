"""Writing a request's body, by extending the last one as far as the two agree.

Most requests are the last with a few messages more and, in a sliding window, a few less. Then the
frame and the run of messages that they share are kept, and only the rest is written. The bytes are
those that `render` would give.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from turnlog.engine.request.blocks import Block
from turnlog.engine.request.context import Context
from turnlog.engine.request.pieces import Items, Piece, Repeated
from turnlog.engine.request.ports import Format, Options
from turnlog.engine.request.text import Text
from turnlog.engine.request.writing import Places

# orjson never writes a NUL, so one marks where the messages go.
_MESSAGES = Items([Piece.spliced(b"\0", [])])


class Frame:
    """All of a body but the history's messages."""

    def __init__(self, format: Format, system: Text, options: Options) -> None:
        self._format, self._system, self._options = format, system, options
        piece = format.frame(system, options, _MESSAGES)
        self._before, self._after = piece.data.split(b"\0")
        at = piece.ops.index(_MESSAGES)
        self._ops_before, self._ops_after = piece.ops[:at], piece.ops[at + 1 :]

    def is_for(self, format: Format, system: Text, options: Options) -> bool:
        if format is not self._format or system.spans != self._system.spans:
            return False
        return options is self._options or _spelled(options) == _spelled(self._options)

    def is_around(self, body: bytes) -> bool:
        return body.startswith(self._before) and body.endswith(self._after)

    def around(self, messages: Sequence[Piece | Repeated]) -> Piece:
        items = Items(messages)
        datas = items.datas()
        datas[0] = self._before + datas[0]  # so that one join copies the whole
        datas[-1] += self._after
        return Piece.spliced(b",".join(datas), [*self._ops_before, items, *self._ops_after])


def _spelled(options: Options) -> bytes:
    """Equal values can be written differently, as 1 and 1.0 are, or keys in another order."""
    return orjson.dumps(options._replace(signed=(), tail=())[:])


def render(format: Format, context: Context, options: Options) -> Piece:
    """A whole body, from nothing."""
    return Frame(format, context.system, options).around(format.messages(context.blocks, options))


class LastBody(NamedTuple):
    """What is kept of a body for the next: its frame, and the `blocks` that it sent in a row, each
    as one shared piece of the `run`."""

    frame: Frame
    blocks: list[Block]
    run: Repeated


class Body(NamedTuple):
    """`piece` is the whole body. `kept` is the part that it shares with the last, `blocks` are the
    new messages, and `pieces` are their bytes."""

    piece: Piece
    kept: LastBody
    blocks: list[Block]
    pieces: list[Piece]

    def recorded(self, places: Places) -> LastBody:
        """Once its pieces have their numbers, the run is lengthened by the new blocks."""
        count = 0
        for block, piece in zip(self.blocks, self.pieces, strict=False):
            if not piece.shared or piece is not block.rendered[1]:
                break
            count += 1
        self.kept.blocks.extend(self.blocks[:count])
        self.kept.run.lengthen(self.pieces[:count], places.of)
        return self.kept


def write_body(format: Format, context: Context, options: Options, last: LastBody | None) -> Body:
    blocks = context.blocks
    # A first block with the summary in it, for instance, is made anew for each request.
    opening = int(blocks[0].usual is not None and len(blocks) > 1)
    if last and last.frame.is_for(format, context.system, options):
        kept = _kept(last, blocks, opening, context.question)
    else:
        kept = _nothing_kept(Frame(format, context.system, options))
    if not kept.blocks:
        pieces = format.messages(blocks, options)
        return Body(
            kept.frame.around([*pieces, *options.tail]), kept, blocks[opening:], pieces[opening:]
        )
    new = blocks[opening + len(kept.blocks) :]
    pieces = format.messages(new, options)
    first = format.messages(blocks[:1], options) if opening else []
    return Body(kept.frame.around([*first, kept.run, *pieces, *options.tail]), kept, new, pieces)


def _kept(last: LastBody, blocks: list[Block], opening: int, question: int) -> LastBody:
    """The last body's messages whose bytes this one can use again.

    They stop short of the block before the question, which a format may give a cache mark. They
    never end on calls, whose results a format may join to the next user message.
    """
    frame, sent, run = last
    asked = len(blocks) - 1
    while asked and ((message := blocks[asked].message) is None or message.seq > question):
        asked -= 1
    try:
        first = sent.index(blocks[opening])
    except ValueError:
        return _nothing_kept(frame)
    end = min(len(sent), first + asked - 1 - opening)
    while end > first and sent[end - 1].has_calls:
        end -= 1
    same = sent[first:end]
    if end <= first or same != blocks[opening : opening + len(same)]:
        return _nothing_kept(frame)
    return LastBody(frame, same, run.part(first, end))


def _nothing_kept(frame: Frame) -> LastBody:
    return LastBody(frame, [], Repeated([], [], []))
