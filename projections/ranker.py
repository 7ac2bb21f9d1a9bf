"""The built-in ranker: BM25 over one conversation's part of the index. It needs no model."""

from collections.abc import Sequence
from heapq import nlargest
from math import log
from typing import Any

from turnlog.engine.errors import StoreError
from turnlog.projections.context.recall import Match, Scope
from turnlog.projections.index import Index, ranges_of, size_class, unpack
from turnlog.projections.terms import is_pair, is_unspaced, topic_terms
from turnlog.projections.views import Views

_MOST_TERMS = 32
_MOST_POSTINGS = 300
_SIZE_WEIGHTS = [2.2 / (1 + 1.2 * (0.7 + 0.3 * 2 ** (size / 2 + 2) / 40)) for size in range(16)]
_LEAST_COVERAGE = 0.3


class KeywordRanker:
    def __init__(self, views: Views) -> None:
        self._views = views

    def rank(self, scope: Scope, question: str, limit: int) -> Sequence[Match]:
        asked = topic_terms(question[:2_000] + " " + question[2_000:][-2_000:])
        if len(asked) > _MOST_TERMS:  # the longer, the rarer
            asked = nlargest(_MOST_TERMS, asked, key=len)
        if not asked:
            return []
        try:
            postings, total = self._postings(scope, asked)
        except StoreError:
            index = Index(self._views.journal, self._views.store)
            if self._views.is_sound(index):
                raise
            self._views.rebuild(index)
            postings, total = self._postings(scope, asked)
        weights = {term: _weight(term, count, total) for term, (_, count) in postings.items()}
        scores: dict[int, float] = {}
        for term, (ids, _) in postings.items():
            weight = weights[term]
            for id in ids:
                scores[id] = scores.get(id, 0.0) + weight
        best = nlargest(
            limit, scores, key=lambda id: (scores[id] * _SIZE_WEIGHTS[size_class(id)], id)
        )
        held = {term: set(ids) for term, (ids, _) in postings.items()}
        matched = {id: [term for term in asked if id in held[term]] for id in best}
        if not best or (scope.strict and not _relevant(postings, weights, scores, matched, total)):
            return []
        return [
            Match(unpack(id)[1], scores[id] * _SIZE_WEIGHTS[size_class(id)], _reason(matched[id]))
            for id in best
        ]

    def _postings(
        self, scope: Scope, asked: list[str]
    ) -> tuple[dict[str, tuple[list[int], float]], int]:
        """For each term: its newest ids, and about how many messages have it."""
        store = self._views.store
        ranges, total = ranges_of(self._views, scope.head, scope.after, scope.before)
        postings: dict[str, tuple[list[int], float]] = {}
        with store.reading() as db:
            for term in asked:
                ids: list[int] = []
                for first, last in ranges:
                    if len(ids) < _MOST_POSTINGS:
                        ids += store.find_terms(db, [term], first, last, _MOST_POSTINGS - len(ids))
                count: float = len(ids)
                if count == _MOST_POSTINGS:  # as common in the rest as in the part that was read
                    count *= (scope.before - scope.after) / (scope.before - unpack(ids[-1])[1])
                postings[term] = (ids, count)
        return postings, total


def _weight(term: str, count: float, total: int) -> float:
    rarity = log(1 + (max(total, count) - count + 0.5) / (max(count, 1) + 0.5))
    return rarity * (0.4 if len(term) == 1 and is_unspaced(term) else 1)


def _relevant(postings: Any, weights: Any, scores: Any, matched: Any, total: Any) -> bool:
    asked = sum(
        weight for term, weight in weights.items() if postings[term][0] or not is_pair(term)
    )
    return bool(max(scores.values()) >= _LEAST_COVERAGE * asked)


def _reason(matched: list[str]) -> str:
    in_pairs = {character for term in matched if is_pair(term) for character in term}
    return " ".join([term for term in matched if term not in in_pairs][:4])
