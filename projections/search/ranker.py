"""The built-in ranker: BM25 over one conversation's part of the index. It needs no model."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from heapq import nlargest
from math import log
from typing import NamedTuple

from turnlog.projections.context.recall import SHARES_WORDS, Match, Scope
from turnlog.projections.search.index import Index, ranges_of, size_class, unpack
from turnlog.projections.text import terms
from turnlog.projections.text.words import root
from turnlog.projections.views import Views

_MOST_TERMS = 24
_FEWEST_QUESTIONS, _MOST_QUESTIONS = 2, 12
_MOST_POSTINGS = 128
_FULLEST = 3
_CHARS_READ = 2_000
_MENTIONS_OF_A_REGULAR = 8
_SHARE_FOR_A_PART = 0.4
_QUESTION = re.compile(r"(?m)[^.。!！?？\n]+[?？]|^\s*(?:\d+[.)、]|[-*•])\s*.+")
_BY_SIZE = [1 / (1 + 2 ** (size / 2 + 2) / 80) for size in range(16)]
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
        parts = _QUESTION.findall(question)[:_MOST_QUESTIONS]
        parts = parts if len(parts) >= _FEWEST_QUESTIONS else []
        asked, *each = [_rarest(question, _MOST_TERMS), *(_rarest(part, 8) for part in parts)]
        if not asked:
            return []
        words = {term: word for found in (asked, *each) for term, word in found.items()}
        postings = self._postings(scope, words | dict.fromkeys(terms.dates_named(question), ""))
        scores = _best(scope, question, asked, postings, limit)
        answers = [_best(scope, *part, postings, limit) for part in zip(parts, each, strict=True)]
        if 2 * sum(map(bool, answers)) > len(parts):  # a few of many may match by chance
            for found in answers:
                scores |= {id: s for id, s in found.items() if s > scores.get(id, 0)}
        ranked = nlargest(limit, zip(scores.values(), scores, strict=True))
        return [Match(unpack(id)[1], score, SHARES_WORDS) for score, id in ranked]

    def _postings(self, scope: Scope, words: Mapping[str, str]) -> dict[str, _Posting]:
        index = Index(self._views.journal, self._views.store)
        return self._views.repairing(index, lambda: self._look_up(scope, words))

    def _look_up(self, scope: Scope, words: Mapping[str, str]) -> dict[str, _Posting]:
        """A word that no message has is looked for in other forms, and as a part of others."""
        store, postings = self._views.store, {}
        ranges, total = ranges_of(self._views, scope.conversation, scope.after, scope.before)

        def newest(term: str) -> list[int]:
            ids: list[int] = []
            for first, last in ranges:
                if len(ids) < _MOST_POSTINGS:
                    ids += store.find_terms(db, [term], first, last, _MOST_POSTINGS - len(ids))
            return ids

        with store.reading() as db:
            for term, word in words.items():
                ids, share = newest(term), 1.0
                if not ids and len(word) > 3 and terms.has_root(word):
                    ids = newest(f"{root(word)}*")
                    share = _SHARE_FOR_A_PART if ids else 1
                count: float = len(ids)
                if count == _MOST_POSTINGS:  # as common in the rest as in the part that was read
                    count *= (scope.before - scope.after) / (scope.before - unpack(ids[-1])[1])
                postings[term] = _Posting(ids, share * _weight(term, count, total))
        return postings


def _rarest(text: str, most: int) -> dict[str, str]:
    found = terms.topic_terms(text)
    return {term: found[term] for term in nlargest(most, found, key=len)}  # longer is rarer


def _best(
    scope: Scope,
    question: str,
    asked: Collection[str],
    postings: Mapping[str, _Posting],
    limit: int,
) -> dict[int, float]:
    """One question's scores by id, from 1 down. None, if too little of it matches."""
    own = {term: postings[term] for term in asked}
    scores = _scores(own.values())
    if not scores or (scope.strict and not _is_relevant(question, own, scores)):
        return {}
    dates = [postings[date] for date in terms.dates_named(question) if date in postings]
    for id, score in _scores(dates).items():
        scores[id] = scores.get(id, 0.0) + score
    by_score = sorted(scores, key=scores.__getitem__, reverse=True)
    sized = [(scores[id] * _BY_SIZE[size_class(id)], id) for id in by_score[: 8 * limit]]
    best = sorted(sized, reverse=True)[:limit]
    # However long they are, since only their best stretches would be sent.
    least = 1.01 * best[-_FULLEST - 1][0] if len(best) == limit > _FULLEST else 0
    best += [(max(score, least), id) for score, id in sized[:_FULLEST]]
    return {id: score / best[0][0] for score, id in best}


def _weight(term: str, count: float, total: int) -> float:
    rarity: float = log(1 + (max(total, count) - count + 0.5) / (max(count, 1) + 0.5)) ** 1.3
    if not terms.is_unspaced(term):
        return rarity
    # With no spaces to go by, many pairs straddle two words, and their absence means little.
    if len(term) == 2 and not count:
        return 0 if any(map(terms.is_filler, term)) else 0.4 * rarity
    return rarity * (0.5 if len(term) == 1 or any(map(terms.is_filler, term)) else 1)


def _scores(postings: Iterable[_Posting]) -> dict[int, float]:
    scores: dict[int, float] = {}
    for ids, weight in postings:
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
