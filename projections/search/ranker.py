"""The built-in ranker: BM25 over one conversation's part of the index. It needs no model."""

import re
from collections.abc import Mapping, Sequence
from heapq import nlargest
from math import log
from typing import NamedTuple

from turnlog.projections.context.recall import Match, Scope
from turnlog.projections.search import terms
from turnlog.projections.search.index import Index, ranges_of, size_class, unpack
from turnlog.projections.views import Views

_MOST_TERMS = 24
_MOST_POSTINGS = 200
_CHARS_READ = 2_000
_MENTIONS_OF_A_REGULAR = 8
_BY_SIZE = [2.2 / (1 + 1.2 * (0.8 + 0.2 * 2 ** (size / 2 + 2) / 40)) for size in range(16)]
_ASKS_ABOUT_THE_PAST = re.compile(
    r"\b(?:remember|remind|recall)\b|\b(?:did|was|were) (?:i|we)\b|\b(?:what|when|where|which|who)"
    r"\b[^.?!]*\b(?:my|our)\b|记得|記得|曾经|之前|我.{0,12}(?:什么|哪|多少|几|谁)|覚えて",
    re.IGNORECASE,
)


class _Posting(NamedTuple):
    """A term's newest messages, and its weight: the rarer, the more."""

    ids: list[int]
    weight: float


class KeywordRanker:
    def __init__(self, views: Views) -> None:
        self._views = views

    def rank(self, scope: Scope, question: str, limit: int) -> Sequence[Match]:
        if len(question) > 2 * _CHARS_READ:
            question = f"{question[:_CHARS_READ]} {question[-_CHARS_READ:]}"
        asked = nlargest(_MOST_TERMS, terms.topic_terms(question), key=len)  # longer is rarer
        if not asked:
            return []
        postings = self._postings(scope, asked)
        scores = _scores(postings)
        if not scores or (scope.strict and not _is_relevant(question, postings, scores)):
            return []
        if dates := terms.dates_named(question):
            for id, score in _scores(self._postings(scope, dates)).items():
                scores[id] = scores.get(id, 0.0) + score
        # Size moves a score only a little, so it need be weighed only among the best.
        best = nlargest(2 * limit, zip(scores.values(), scores, strict=True))
        ranked = nlargest(limit, [(s * _BY_SIZE[size_class(id)], id) for s, id in best])
        holding = {term: set(posting.ids) for term, posting in postings.items()}
        return [
            Match(unpack(id)[1], score, _reason([term for term in asked if id in holding[term]]))
            for score, id in ranked
        ]

    def _postings(self, scope: Scope, asked: list[str]) -> dict[str, _Posting]:
        index = Index(self._views.journal, self._views.store)
        return self._views.repairing(index, lambda: self._look_up(scope, asked))

    def _look_up(self, scope: Scope, asked: list[str]) -> dict[str, _Posting]:
        store, postings = self._views.store, {}
        ranges, total = ranges_of(self._views, scope.conversation, scope.after, scope.before)
        with store.reading() as db:
            for term in asked:
                ids: list[int] = []
                for first, last in ranges:
                    if len(ids) < _MOST_POSTINGS:
                        ids += store.find_terms(db, [term], first, last, _MOST_POSTINGS - len(ids))
                count: float = len(ids)
                if count == _MOST_POSTINGS:  # as common in the rest as in the part that was read
                    count *= (scope.before - scope.after) / (scope.before - unpack(ids[-1])[1])
                postings[term] = _Posting(ids, _weight(term, count, total))
        return postings


def _weight(term: str, count: float, total: int) -> float:
    rarity: float = log(1 + (max(total, count) - count + 0.5) / (max(count, 1) + 0.5)) ** 1.3
    if not terms.is_unspaced(term):
        return rarity
    # With no spaces to go by, many pairs straddle two words, and their absence means little.
    if len(term) == 2 and not count:
        return 0 if any(map(terms.is_filler, term)) else 0.4 * rarity
    return rarity * (0.5 if len(term) == 1 or any(map(terms.is_filler, term)) else 1)


def _scores(postings: Mapping[str, _Posting]) -> dict[int, float]:
    scores: dict[int, float] = {}
    for ids, weight in postings.values():
        again = {id: scores[id] + weight for id in scores.keys() & ids}
        scores |= dict.fromkeys(ids, weight) | again
    return scores


def _is_relevant(
    question: str, postings: Mapping[str, _Posting], scores: Mapping[int, float]
) -> bool:
    """By the share of the question that one message has, and that the conversation has at all.

    Less will do if it names someone known here, or asks about the past.
    """
    whole = sum(posting.weight for posting in postings.values())
    in_one = max(scores.values()) / whole
    in_any = sum(posting.weight for posting in postings.values() if posting.ids) / whole
    mentions = [
        len(postings[name].ids) for name in terms.proper_names(question) if name in postings
    ]
    if mentions:
        return max(mentions) >= _MENTIONS_OF_A_REGULAR or in_one * in_any >= (
            0.1 if all(mentions) else 0.3
        )
    if _ASKS_ABOUT_THE_PAST.search(question):
        return in_one >= 0.22
    return in_one * in_any >= 0.2


def _reason(matched: list[str]) -> str:
    in_pairs = {character for term in matched if terms.is_pair(term) for character in term}
    return " ".join([term for term in matched if term not in in_pairs][:4]) or "its date"
