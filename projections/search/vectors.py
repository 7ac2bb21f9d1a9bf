"""The view that holds each message's embeddings.

An embedder may be slow, so it never runs inside a transaction. The view itself only notes how far
each stream should be embedded, and `fill` does that work. Each stream notes which model made its
vectors, and gets new ones when that changes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from turnlog.engine.log.lineage import Lineage
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.failures import RequestRefused
from turnlog.projections.context.excerpts import stretches
from turnlog.projections.context.wording import readable
from turnlog.projections.views import Change, Database, Table, View, Views, newest_of_each

Embed = Callable[[list[str]], Any]
"""Given texts, returns a vector of numbers for each."""
Matrix = NDArray[np.float32]

STRETCHES = 32
"""The most of one message that are embedded. A vector's `number` is seq * STRETCHES + n."""
_STRETCHES_OF_A_RESULT = 4
_TOKENS_OF_A_STRETCH = 200
_TEXTS_A_CALL = 32
_NOISE = 0.2
_UNRELATED = [
    "Basalt forms when lava cools quickly.",
    "Stir the flour into the melted butter.",
    "Who tuned the oboes before the overture?",
    "这种鸟冬天会飞到南方去。",
    "请问三角形的内角和为什么是一百八十度？",
]


class Embedder:
    def __init__(self, name: str, embed: Embed) -> None:
        self.name, self._embed = name, embed
        self._probes: Matrix | None = None

    def __call__(self, texts: list[str]) -> Matrix:
        """Vectors of length 1. Raises `InvalidInput`, and whatever the embedder does."""
        given = self._embed(texts)
        try:
            vectors = np.array(given if hasattr(given, "shape") else list(given), np.float32)
        except (TypeError, ValueError):
            vectors = np.zeros(0, np.float32)
        is_matrix = vectors.ndim == 2 and len(vectors) == len(texts) and vectors.size > 0
        if not (is_matrix and np.isfinite(vectors).all()):
            raise InvalidInput(f"{self.name} must return a vector of numbers for each text")
        return _of_length_one(vectors)

    @property
    def probes(self) -> Matrix:
        """The vectors of a few texts that have nothing in common."""
        if self._probes is None:
            self._probes = self(_UNRELATED)
        return self._probes

    def unrelated_to(self, vector: Matrix) -> float:
        """How alike it finds a text and an unrelated one. Models differ, from about 0 to 0.8."""
        return float(np.clip((self.probes @ vector).max(), 0, 0.95))

    def each(self, texts: list[str]) -> Iterator[Matrix]:
        """A text that the provider refuses gets a vector of zeros, and holds up no other."""
        for start in range(0, len(texts), _TEXTS_A_CALL):
            some = texts[start : start + _TEXTS_A_CALL]
            try:
                yield from self(some)
            except RequestRefused:
                if len(some) == 1:
                    yield 0 * self(_UNRELATED[:1])[0]  # which raises if it refuses everything
                else:
                    yield from chain.from_iterable(self.each([text]) for text in some)

    def made(self, mark: "Mark") -> bool:
        """A name may come to stand for another model, so a probe's vector is compared too."""
        if mark.model != self.name or len(mark.probe) != self.probes.shape[1]:
            return False
        return bool(np.linalg.norm(from_bytes([mark.probe])[0] - self.probes[0]) < _NOISE)


def as_bytes(vector: Matrix) -> bytes:
    """A byte for each number."""
    return bytes(np.rint(vector * 127 / (np.abs(vector).max() or 1)).astype(np.int8))


def from_bytes(rows: Sequence[bytes]) -> Matrix:
    numbers = np.frombuffer(b"".join(rows), np.int8).reshape(len(rows), -1)
    return _of_length_one(numbers.astype(np.float32))


def _of_length_one(vectors: Matrix) -> Matrix:
    scaled: Matrix = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return scaled


class Mark(NamedTuple):
    """A stream is embedded `through` a seq, by the `model` that gave this `probe`."""

    through: int = 0
    model: str = ""
    probe: bytes = b""


class Vectors(View):
    name = "vectors"
    built_in = True
    starts_over_after_purge = False
    tables: ClassVar = {
        "vectors": Table({"number": int, "start": int, "stop": int, "vector": bytes}, ["number"]),
        "vector_streams": Table(
            {"wanted": int, "through": int, "model": str, "probe": bytes, "is_behind": int},
            indexes=[["is_behind"]],
        ),
    }
    events = (e.MessageAdded,)

    def __init__(self, views: Views, embedder: Embedder) -> None:
        self.views, self.embedder = views, embedder

    def select(self, changes: list[Change]) -> Iterable[Change]:
        return newest_of_each(changes)

    def apply(self, change: Change) -> None:
        change.put("vector_streams", wanted=change.row.seq, is_behind=1)

    def forget(self, change: Change) -> None:
        """A deleted conversation keeps its vectors, since its forks use them."""
        purge = change.event
        if isinstance(purge, e.EventsPurged):
            sql = "DELETE FROM vectors WHERE stream = ? AND number >= ? AND number < ?"
            spans = [(0, purge.seq)] if purge.whole else [(seq, seq + 1) for seq in purge.events]
            rows = [(change.stream, first * STRETCHES, end * STRETCHES) for first, end in spans]
            change.db.execute_many(sql, rows)
        is_open = not change.head.state.deleted
        change.put("vector_streams", wanted=change.row.seq * is_open, is_behind=int(is_open))

    def mark(self, stream: str) -> Mark:
        """An empty one if the stream has no vectors of this model."""
        with self.views.store.reading() as db:
            is_there = self.views.store.view_position(db, self) is not None
            mark = _read_mark(db, stream) if is_there else Mark()
        return mark if mark.through and self.embedder.made(mark) else Mark()

    def behind(self, is_model_new: bool) -> list[tuple[str, int]]:
        """Each stream that may lack vectors, and the seq that it should have them through."""
        sql = "SELECT stream, wanted FROM vector_streams WHERE is_behind >= ? AND wanted > 0"
        return self.views.read(self, lambda db: db.execute(sql, [int(not is_model_new)]))

    def fill(self, stream: str, through: int) -> bool:
        """Embed a stream's next few messages. Returns whether it is now done `through` that seq."""
        done, store = self.mark(stream).through, self.views.journal.store
        rows = store.read(stream, done, through, _TEXTS_A_CALL, (e.MessageAdded.type,))
        reached = rows[-1][0] if rows else max(through, done)
        parts = [
            part
            for message in Lineage(store, stream, None).decode_sound(rows)
            if isinstance(message, e.MessageAdded) and message.usable
            for part in _parts(message)
        ]
        vectors = list(map(as_bytes, self.embedder.each([part.text for part in parts])))
        probe = as_bytes(self.embedder.probes[0])
        with self.views.store.writing(self.name) as db:
            self.views.ensure(db, self)
            now = _read_mark(db, stream)
            is_overtaken = done != (now.through if self.embedder.made(now) else 0)
            # A purge may have erased them meanwhile.
            if is_overtaken or sorted(store.read_each(stream, [row[0] for row in rows])) != rows:
                return False
            if not done:
                db.execute("DELETE FROM vectors WHERE stream = ?", [stream])
            db.execute_many(
                "INSERT INTO vectors (stream, number, start, stop, vector) VALUES (?, ?, ?, ?, ?)",
                [(stream, p.number, *p.span, v) for p, v in zip(parts, vectors, strict=True)],
            )
            db.execute(
                "INSERT INTO vector_streams (stream, through, model, probe) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (stream) DO UPDATE SET through = excluded.through, "
                "model = excluded.model, probe = excluded.probe, "
                "is_behind = CASE WHEN vector_streams.wanted > excluded.through THEN 1 ELSE 0 END",
                [stream, reached, self.embedder.name, probe],
            )
        return reached >= through


def _read_mark(db: Database, stream: str) -> Mark:
    sql = "SELECT through, model, probe FROM vector_streams WHERE stream = ? AND through > 0"
    return next(map(Mark._make, db.execute(sql, [stream])), Mark())


class _Part(NamedTuple):
    number: int
    span: e.Span
    text: str


def _parts(message: e.MessageAdded) -> list[_Part]:
    text, speaker = str(readable(message)), f"{message.speaker}: " if message.speaker else ""
    chars = max(_TOKENS_OF_A_STRETCH * len(text) // max(message.tokens, 1), _TOKENS_OF_A_STRETCH)
    most = _STRETCHES_OF_A_RESULT if message.role == "tool" else STRETCHES
    return [
        _Part(message.seq * STRETCHES + n, span, speaker + text[slice(*span)])
        for n, span in zip(range(most), stretches(text, min(chars, 1_200)), strict=False)
        if text[slice(*span)].strip()
    ]
