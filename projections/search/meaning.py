"""Recall by meaning, fused with a ranking by words. If the embedder fails, the words are enough."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from turnlog.engine.model.events import Span
from turnlog.engine.model.progress import Progress
from turnlog.projections.context.recall import Match, Ranker, Scope
from turnlog.projections.search.nearest import Near, Nearest
from turnlog.projections.search.vectors import Matrix, Vectors

T = TypeVar("T")

SECONDS_TO_WAIT = 2.0
SECONDS_TO_REST = 30.0
_CHARS_ASKED = 1_000
_MOST_FILLING = 4
# From 0 for a text that is as alike as most are, to 1 for the same:
_ALIKE_ENOUGH_ALONE = 0.5
_ALIKE_ENOUGH = 0.1
_FEW = 16
_CHARS_THAT_HALVE = 200
_WEIGHT = 0.7
_NEAR_IN_MEANING = "its meaning"


class Meaning:
    """After a failure the embedder is left to rest, so that no more turns wait for it."""

    def __init__(self, vectors: Vectors) -> None:
        self.vectors, self._nearest = vectors, Nearest()
        self._filling: dict[str, Future[None]] = {}
        self._lock = threading.Lock()
        self._trouble, self._resting_until = "", 0.0
        self._is_closed, self._has_caught_up = False, False

    def catch_up(self, progress: Progress | None = None) -> None:
        """Embed every message that has no vector. Raises whatever the embedder does."""
        behind = self.vectors.behind(is_model_new=not self._has_caught_up)
        for done, (stream, through) in enumerate(behind):
            while not self.vectors.fill(stream, through):
                if progress:
                    progress(done, len(behind))
            if progress:
                progress(done + 1, len(behind))
        self._has_caught_up = True

    def fused_with(self, words: Ranker) -> Ranker:
        return _FusedRanker(words, self)

    def rank(self, words: Ranker, scope: Scope, question: str, limit: int) -> Sequence[Match]:
        if time.monotonic() < self._resting_until or not question.strip():
            scope.embedder = self._trouble if question.strip() else ""
            return words.rank(scope, question, limit)
        deadline = time.monotonic() + SECONDS_TO_WAIT
        asking = _in_background(partial(self._embed, question))
        matches = words.rank(scope, question, limit)
        try:
            vector = asking.result(max(deadline - time.monotonic(), 0))
        except Exception as error:
            scope.embedder = self._rest(error)
            return matches
        near = self._near(scope, vector, deadline)
        unrelated = self.vectors.embedder.unrelated_to(vector)
        return _fused(matches, near, unrelated, scope.strict, limit)

    def _embed(self, question: str) -> Matrix:
        embedder, half = self.vectors.embedder, _CHARS_ASKED // 2
        asked = question if len(question) <= _CHARS_ASKED else question[:half] + question[-half:]
        _ = embedder.probes  # here, since the first use calls the embedder
        vector: Matrix = embedder([asked])[0]
        return vector

    def _near(self, scope: Scope, vector: Matrix, deadline: float) -> list[Near]:
        vectors, conversation, near = self.vectors, scope.conversation, []
        for stream, low, high in conversation.lineage.segments:
            newest = min(high, conversation.stored_seq)
            first, last = max(low, scope.after) + 1, min(newest, scope.before - 1)
            if first > last:
                continue
            through = vectors.mark(stream).through
            # Ahead of need, so that messages have their vectors before they leave the window.
            filling = (
                self._start_filling(stream, newest)
                if newest - through > (newest - last) // 2
                else None
            )
            if filling and through < last:
                wait([filling], max(deadline - time.monotonic(), 0))
                through = vectors.mark(stream).through
            if through < last:
                scope.embedder = "behind"
            if through:
                with vectors.views.store.reading() as db:
                    near += self._nearest.find(db, stream, through, (first, last), vector)
        return near

    def _start_filling(self, stream: str, through: int) -> Future[None] | None:
        """None if that is under way already, in which case no turn waits for it again."""
        with self._lock:
            self._filling = {s: job for s, job in self._filling.items() if not job.done()}
            if stream in self._filling or len(self._filling) >= _MOST_FILLING:
                return None
            job = self._filling[stream] = _in_background(partial(self._fill, stream, through))
            return job

    def _fill(self, stream: str, through: int) -> None:
        try:
            while not (self._is_closed or self.vectors.fill(stream, through)):
                pass
        except Exception as error:
            if not self._is_closed:
                self._rest(error)

    def _rest(self, error: Exception) -> str:
        self._trouble = "slow" if isinstance(error, TimeoutError) else "down"
        self._resting_until = time.monotonic() + SECONDS_TO_REST
        logging.getLogger("turnlog").warning(
            "the embedder is %s, so recall goes by words alone: %r", self._trouble, error
        )
        return self._trouble

    def close(self) -> None:
        self._is_closed = True
        wait(self._filling.values(), SECONDS_TO_WAIT)


class _FusedRanker:
    def __init__(self, words: Ranker, meaning: Meaning) -> None:
        self._words, self._meaning = words, meaning

    def rank(self, scope: Scope, question: str, limit: int) -> Sequence[Match]:
        rank = partial(self._meaning.rank, self._words, scope, question, limit)
        return self._meaning.vectors.views.repairing(self._meaning.vectors, rank)


def _fused(
    matches: Sequence[Match], near: list[Near], unrelated: float, is_strict: bool, limit: int
) -> list[Match]:
    """The sum of the two scores, each as a share of its best. As with words, short is better."""
    near = sorted(near, reverse=True)
    # A model that cannot read a language finds all its texts alike, and so finds none.
    usual = max(unrelated, near[len(near) // 2].similarity) if len(near) > _FEW else unrelated
    least = usual + _ALIKE_ENOUGH * (1 - usual)
    least_alone = usual + _ALIKE_ENOUGH_ALONE * (1 - usual)
    if not near or (is_strict and not matches and near[0].similarity <= least_alone):
        return list(matches)
    scores: dict[int, tuple[float, Span]] = {}
    for similarity, seq, (start, stop) in near:
        if similarity > least:
            worth = (similarity - least) / (1 + (stop - start) / _CHARS_THAT_HALVE)
            scores.setdefault(seq, (worth, (start, stop)))
    best = max((match.score for match in matches), default=1)
    fused = {match.seq: match._replace(score=match.score / best) for match in matches}
    nearest = max((worth for worth, _ in scores.values()), default=1)
    for seq, (worth, span) in scores.items():
        match = fused.get(seq) or Match(seq, 0, _NEAR_IN_MEANING)
        fused[seq] = match._replace(score=match.score + _WEIGHT * worth / nearest, span=span)
    return sorted(fused.values(), key=lambda match: -match.score)[:limit]


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Not in a pool, whose threads a hung embedder would keep the process from leaving."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="turnlog-embedder", daemon=True).start()
    return future
