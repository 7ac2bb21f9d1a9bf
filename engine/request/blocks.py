"""A request's messages before any provider's format is applied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import orjson

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import FilePart, ImagePart, Opaque, Reasoning
from turnlog.engine.request.recipe import Piece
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
    """A tool call with its result. The two are never apart."""

    id: str
    name: str
    arguments: Text
    extra: Text | None
    result: Text
    failed: bool


class Block:
    """A user's or the assistant's turn to speak. The assistant's takes in its calls' results.

    A block made for one request lists, as `usual`, the blocks of the history that it stands in
    for. One that later requests will send unchanged has None. `message` is its first message.
    """

    usual: Sequence[Block] | None = None
    plain: str | None = None
    """The content, where it is just one message's whole text."""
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

    def is_by(self, model: str | None) -> bool:
        """Whether that model wrote it, for all that we know."""
        return self.message is not None and self.message.model in (None, model)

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
        if rendered_by is not render or piece is None:
            usual = [block.piece(render) for block in self.usual or ()]
            piece = Piece(render(self), self.usual is None, usual)
            self.rendered = (render, piece)
        return piece


Render = Callable[[Block], Sequence[object]]


def pieces_of(blocks: Sequence[Block], render: Render) -> list[Piece]:
    return [
        (kept[1] if (kept := block.rendered)[0] is render else None) or block.piece(render)
        for block in blocks
    ]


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
