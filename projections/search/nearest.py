"""The stored vectors that are nearest to one.

Only each vector's signs are held in memory, a bit for each number. They give a shortlist, and the
vectors of that are read and compared in full.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from turnlog.engine.model.events import Span
from turnlog.projections.search.vectors import STRETCHES, Matrix, from_bytes
from turnlog.projections.views import Database

_SHORTLIST = 256
_ROWS_A_READ = 4_096
_MOST_BYTES_HELD = 64 * 2**20
_MOST_STREAMS_HELD = 512


class Near(NamedTuple):
    similarity: float
    seq: int
    span: Span


class _Signs(NamedTuple):
    through: int
    numbers: NDArray[np.int64]
    bits: NDArray[np.uint64]
    """A row for each 64 signs, and a column for each vector."""


class Nearest:
    """Threads may share one, since each change puts a new value in place of the old."""

    def __init__(self) -> None:
        self._held: dict[str, _Signs] = {}

    def find(
        self, db: Database, stream: str, through: int, seqs: Span, vector: Matrix
    ) -> list[Near]:
        """Among the messages in a range of `seqs`. The stream is embedded `through` a seq."""
        asked = _bits(vector[np.newaxis])
        _, numbers, bits = self._signs(db, stream, through, len(asked))
        first, end = np.searchsorted(numbers, [seqs[0] * STRETCHES, (seqs[1] + 1) * STRETCHES])
        numbers = numbers[first:end]
        if len(numbers) > _SHORTLIST:
            distances = np.bitwise_count(bits[:, first:end] ^ asked).sum(axis=0, dtype=np.int32)
            numbers = numbers[np.argpartition(distances, _SHORTLIST)[:_SHORTLIST]]
        listed = ",".join(map(str, [0, *numbers.tolist()]))
        sql = "SELECT number, start, stop, vector FROM vectors WHERE stream = ? AND number IN "
        rows = db.execute(f"{sql}({listed})", [stream])
        similarities = (from_bytes([row[3] for row in rows]) @ vector).tolist() if rows else []
        return [
            Near(similarity, number // STRETCHES, (start, stop))
            for similarity, (number, start, stop, _) in zip(similarities, rows, strict=True)
        ]

    def _signs(self, db: Database, stream: str, through: int, height: int) -> _Signs:
        held = self._held.get(stream)
        if held and held.through == through:
            return held
        if held is None or held.through > through:
            held = _Signs(0, np.zeros(0, np.int64), np.zeros((height, 0), np.uint64))
        numbers, bits, start = [held.numbers], [held.bits], (held.through + 1) * STRETCHES
        sql = (
            "SELECT number, vector FROM vectors WHERE stream = ? AND number >= ? AND number < ? "
            "ORDER BY number LIMIT ?"
        )
        while rows := db.execute(sql, [stream, start, (through + 1) * STRETCHES, _ROWS_A_READ]):
            numbers.append(np.array([number for number, _ in rows], np.int64))
            bits.append(_bits(from_bytes([vector for _, vector in rows])))
            start = rows[-1][0] + 1
        return self._hold(stream, _Signs(through, np.concatenate(numbers), np.hstack(bits)))

    def _hold(self, stream: str, signs: _Signs) -> _Signs:
        held: dict[str, _Signs] = {}
        room = _MOST_BYTES_HELD
        for name, found in ({stream: signs} | self._held | {stream: signs}).items():
            room -= found.bits.nbytes + found.numbers.nbytes
            if held and (room < 0 or len(held) == _MOST_STREAMS_HELD):
                break
            held[name] = found
        self._held = held
        return signs


def _bits(vectors: Matrix) -> NDArray[np.uint64]:
    signs = np.pad(vectors > 0, ((0, 0), (0, -vectors.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(signs, axis=1).view(np.uint64).T)
