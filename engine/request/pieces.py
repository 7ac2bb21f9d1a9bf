"""Parts of a request's JSON, each as bytes and as the operations of `recipe` that give them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import orjson

from turnlog.engine.request.recipe import AS_JSON, Op
from turnlog.engine.request.text import Cite, RawJson, Text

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
                    chunks += (literal, b",".join(span.datas()))
                    self.ops += (literal.decode(), span)
                elif isinstance(filling, RawJson) and filling.whole:
                    chunks += (literal, span.value.encode())
                    self.ops += (literal.decode(), [span.seq, span.path, AS_JSON])
                else:
                    seq, path, value, start = span
                    chunks += (literal, orjson.dumps(value)[1:-1])
                    cite = [seq, path] if start is None else [seq, path, start, start + len(value)]
                    self.ops += (literal.decode(), cite) if literal else (cite,)
                literal = b""
            literal += following
        self.ops.append(literal.decode())
        self.data: bytes = b"".join([*chunks, literal])
        self.shared, self.usual = shared, usual
        self.key = orjson.dumps(self.ops) if shared else b""

    @classmethod
    def spliced(cls, data: bytes, ops: list[Op], shared: bool = False) -> Piece:
        """From bytes and operations that are known to agree."""
        piece = object.__new__(cls)
        piece.data, piece.ops, piece.shared, piece.usual = data, ops, shared, ()
        piece.key = orjson.dumps(ops) if shared else b""
        return piece


class Repeated(NamedTuple):
    """Shared pieces that the last request sent in a row, with the `datas` of each. Their numbers
    are consecutive, except at the indexes in `breaks`."""

    pieces: list[Piece]
    datas: list[bytes]
    breaks: list[int]

    def part(self, first: int, end: int) -> Repeated:
        breaks = [n - first for n in self.breaks if first < n < end]
        return Repeated(self.pieces[first:end], self.datas[first:end], breaks)

    def lengthen(self, more: Iterable[Piece], place_of: Callable[[Piece], tuple[int, int]]) -> None:
        number = place_of(self.pieces[-1])[0] if self.pieces else None
        for piece in more:
            before, number = number, place_of(piece)[0]
            if before is not None and number != before + 1:
                self.breaks.append(len(self.pieces))
            self.pieces.append(piece)
            self.datas.append(piece.data)


class Items:
    """Pieces in a row, as the items of an array or as one value. Only a body may hold them."""

    __slots__ = ("pieces",)

    def __init__(self, pieces: Sequence[Piece | Repeated]) -> None:
        self.pieces = pieces

    def datas(self) -> list[bytes]:
        datas: list[bytes] = []
        for item in self.pieces:
            datas += item.datas if isinstance(item, Repeated) else (item.data,)
        return datas


def _spans(filling: Text | RawJson | Items) -> Sequence[bytes | Cite | Items]:
    if isinstance(filling, Items):
        return (filling,)
    if isinstance(filling, RawJson) and filling.whole:
        return (filling.whole,)
    if isinstance(filling, RawJson):
        return [span.encode() if isinstance(span, str) else span for span in filling.spans]
    spans = [orjson.dumps(span)[1:-1] if isinstance(span, str) else span for span in filling.spans]
    return (b'"', *spans, b'"')
