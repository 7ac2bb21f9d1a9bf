"""A request's messages before any provider's format is applied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import FilePart, ImagePart, Opaque, Reasoning
from turnlog.engine.request.pieces import Piece
from turnlog.engine.request.text import Text


class Attached(NamedTuple):
    """A part that is not plain text, with its place in the log."""

    part: ImagePart | FilePart | Reasoning | Opaque
    seq: int
    number: int

    def cite(self, field: str) -> Text:
        return Text.cite(
            self.seq, f"content.{self.number}.{field}", getattr(self.part, field) or ""
        )


Item = Text | Attached


class AnsweredCall(NamedTuple):
    """A tool call with its result. The two are never apart.

    The model wrote it after `position` items of its block's content, or after them all.
    """

    id: str
    name: str
    arguments: Text
    extra: Text | None
    result: Text
    failed: bool
    position: int | None = None


class Block:
    """A user's or the assistant's turn to speak. The assistant's takes in its calls' results.

    A block made for one request lists, as `usual`, the blocks of the history that it stands in
    for. One that later requests will send unchanged has None. `message` is its first message.
    """

    usual: Sequence[Block] | None = None
    plain_message: dict[str, Any] | None = None
    """It as an OpenAI-style message, where it is just the whole text of `message`."""
    message: MessageAdded | None = None
    rendered: tuple[object, Piece | None] = (None, None)

    def __init__(
        self,
        role: str,
        content: Sequence[Item],
        calls: Sequence[AnsweredCall] = (),
        usual: Sequence[Block] | None = (),
        message: MessageAdded | None = None,
    ) -> None:
        self.role, self.usual, self.message = role, usual, message
        self._body = (content, calls)

    def body(self) -> tuple[Sequence[Item], Sequence[AnsweredCall]]:
        return self._body

    def as_written(self) -> list[Item | AnsweredCall]:
        """Its content and its calls, in the model's own order, which signed reasoning must keep."""
        content, calls = self.body()
        written: list[Item | AnsweredCall] = list(content)
        for call in reversed(calls):
            written.insert(len(content) if call.position is None else call.position, call)
        return written

    @property
    def has_calls(self) -> bool:
        return self.plain_message is None and bool(self.body()[1])

    def is_by(self, model: str | None) -> bool:
        """Whether that model wrote it, for all that we know."""
        if self.message is None:
            return False
        return self.message.model in (None, model, (model or "").partition(":")[2])

    @cached_property
    def digest(self) -> bytes:
        """Of all that it says, in whichever format."""
        content, calls = self.body()
        said = [str(item) if isinstance(item, Text) else item[1:] for item in content]
        called = [(call.id, call.name, str(call.arguments), str(call.result)) for call in calls]
        return sha256(orjson.dumps([self.role, said, called])).digest()

    @property
    def originals(self) -> Sequence[Block]:
        return (self,) if self.usual is None else self.usual

    def piece(self, render: Render) -> Piece:
        """This block in a provider's format. The last one asked for is kept."""
        rendered_by, piece = self.rendered
        if rendered_by is render and piece:
            return piece
        if self.plain_message and self.message:
            piece = _plain_piece(render, self.role, self.message.seq, self.plain_message["content"])
        else:
            usual = [block.piece(render) for block in self.usual or ()]
            piece = Piece(render(self), self.usual is None, usual)
        self.rendered = (render, piece)
        return piece


Render = Callable[[Block], Sequence[object]]


def _plain_piece(render: Render, role: str, seq: int, text: str) -> Piece:
    """Several times quicker than rendering it, since only the text differs from the last."""
    before, after = _around_text(render, role)
    data = b"%b%b%b" % (before.encode(), orjson.dumps(text)[1:-1], after.encode())
    return Piece.spliced(data, [before, [seq, "content"], after], shared=True)


@cache
def _around_text(render: Render, role: str) -> tuple[str, str]:
    before, _, after = Piece(render(Block(role, [Text.cite(0, "content", "text")]))).ops
    return before, after


def merge_text(items: Sequence[Item]) -> list[Item]:
    """Join neighbouring texts into one, a paragraph each."""
    merged: list[Item] = []
    for item in items:
        if not isinstance(item, Text):
            merged.append(item)
        elif merged and isinstance(merged[-1], Text):
            merged[-1] = Text.join("\n\n", (merged[-1], item))
        elif item:
            merged.append(item)
    return merged
