"""A request's messages before any provider's format is applied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from turnlog.engine.parts import FilePart, ImagePart, Opaque, Reasoning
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


class Call(NamedTuple):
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
    for. One that later requests will send unchanged has None.
    """

    usual: Sequence[Block] | None = None
    plain: str | None = None
    """The content, where it is just one message's whole text."""
    seq = 0
    rendered: tuple[object, Piece | None] = (None, None)

    def __init__(
        self,
        role: str,
        content: Sequence[Item],
        calls: Sequence[Call] = (),
        usual: Sequence[Block] | None = (),
        seq: int = 0,
    ) -> None:
        self.role, self.usual, self.seq = role, usual, seq
        self._body = (content, calls)

    def body(self) -> tuple[Sequence[Item], Sequence[Call]]:
        return self._body

    @property
    def model(self) -> str | None:
        """The model that wrote it, if that is known."""
        return None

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
