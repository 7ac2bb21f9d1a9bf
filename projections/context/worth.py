"""Choosing among the candidates for recall, by their worth for each token."""

from collections import Counter as Tally
from collections.abc import Mapping, Sequence
from math import inf, log
from typing import NamedTuple

from turnlog.engine.model.events import Span
from turnlog.engine.model.tokens import MESSAGE_TOKENS, Counter
from turnlog.engine.request.context import Recalled
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.entry import tokens_of
from turnlog.projections.context.excerpts import joined, stretches
from turnlog.projections.context.recall import LONG_TOKENS, SHARES_WORDS, Candidate
from turnlog.projections.text.terms import has_root, terms, topic_terms
from turnlog.projections.text.words import plain, root

_MOST_RECALLED = 32
_MOST_CHARS_SPLIT = 300_000
_LINE_TOKENS = 4
# Of its message's score, for a stretch with none of the question's words and with all:
_LEAST_SHARE, _MOST_SHARE = 0.28, 0.4
_MOST_STRETCHES_WITH_NO_WORD = 12


class _Unit(NamedTuple):
    """A short message, or one `span` of a long one with the question's `words` that it has."""

    worth: float
    tokens: int
    candidate: Candidate
    span: Span | None = None
    words: frozenset[str] = frozenset()


def worth_recalling(
    found: Sequence[Candidate], question: str, room: int, count: Counter
) -> list[Recalled]:
    """What fits in the `room`, the best first."""
    units, long, longest = [], [], min(LONG_TOKENS, room // 2)
    for candidate in found:
        if (tokens := tokens_of(candidate.message, count)) <= longest:
            units.append(_Unit(_worth(candidate.score, tokens), tokens, candidate))
        else:
            long.append(candidate)
    if texts := _texts(long):
        asked = topic_terms(question)
        parts = _stretches(long, texts, asked, longest, count)
        units += _with_answers_first(parts, [terms(u.candidate.message.text) for u in units])
    room -= MESSAGE_TOKENS + count(str(wording.quoted("recalled", Text())))
    chosen: dict[int, list[_Unit]] = {}
    days, date_tokens = set(), count("\n(2000-01-01)")
    for unit in sorted(units, key=lambda unit: -unit.worth):
        seq, day = unit.candidate.message.seq, unit.candidate.message.at // wording.DAY_MS
        cost = unit.tokens + _LINE_TOKENS + date_tokens * (day not in days)
        if cost <= room and (len(chosen) < _MOST_RECALLED or seq in chosen):
            room -= cost
            days.add(day)
            chosen.setdefault(seq, []).append(unit)
    return [_recalled(parts, texts.get(seq, "")) for seq, parts in chosen.items()]


def _worth(score: float, tokens: int) -> float:
    return score**2 / (tokens + 24)


def _texts(long: Sequence[Candidate]) -> dict[int, str]:
    """Of the best, by seq, as far as reading them is quick."""
    texts, chars = {}, 0
    for candidate in long:
        if chars < _MOST_CHARS_SPLIT:
            texts[candidate.message.seq] = text = str(wording.readable(candidate.message))
            chars += len(text)
    return texts


def _stretches(
    long: Sequence[Candidate],
    texts: Mapping[int, str],
    asked: Mapping[str, str],
    tokens: int,
    count: Counter,
) -> list[_Unit]:
    """Each has a share of its message's score, by the question's rarer words that it has."""
    held = {seq: _words_by_span(text, asked, tokens, count) for seq, text in texts.items()}
    every = [words for by_span in held.values() for words in by_span.values()]
    tally = Tally(word for words in every for word in words)
    rarity = {word: log(1 + len(every) / n) for word, n in tally.items()}
    units = []
    for candidate in (found for found in long if found.message.seq in held):
        text, by_span = texts[candidate.message.seq], held[candidate.message.seq]
        whole = sum(rarity[word] for word in frozenset[str]().union(*by_span.values()))
        start, end = (candidate.match and candidate.match.span) or (0, 0 if whole else 1)
        for span, words in by_span.items():
            share = sum(rarity[word] for word in words) / (whole or 1)
            share = max(share, 0.8) if span[0] < end and start < span[1] else share
            if share or len(by_span) <= _MOST_STRETCHES_WITH_NO_WORD:
                score = candidate.score * (_LEAST_SHARE + (_MOST_SHARE - _LEAST_SHARE) * share)
                units.append(
                    _Unit(_worth(score, tokens), count(text[slice(*span)]), candidate, span, words)
                )
    return units


def _words_by_span(
    text: str, asked: Mapping[str, str], tokens: int, count: Counter
) -> dict[Span, frozenset[str]]:
    chars = max(tokens * len(text[:2_000]) // max(count(text[:2_000]), 1), 40)
    parts = {span: part for span in stretches(text, chars) if (part := text[slice(*span)].strip())}
    held = {span: frozenset(terms(part) & asked.keys()) for span, part in parts.items()}
    if any(held.values()):
        return held
    roots = {term: root(word) for term, word in asked.items() if has_root(word)}
    bare = {span: plain(part) for span, part in parts.items()}
    return {span: frozenset(t for t in roots if roots[t] in part) for span, part in bare.items()}


def _with_answers_first(parts: list[_Unit], short: Sequence[set[str]]) -> list[_Unit]:
    """Short messages come first as a rule. But the stretch with most of the question goes before
    them if none of them has all those words, and so does each next that adds several more."""
    told: set[str] = set()
    unmatched = {part.words for part in parts}
    unmatched = {words for words in unmatched if not any(words <= held for held in short)}
    while telling := [n for n, part in enumerate(parts) if part.words in unmatched]:
        n = max(telling, key=lambda n: (len(parts[n].words - told), parts[n].worth))
        if len((words := parts[n].words) - told) < (2 if told else 1):
            break
        parts[n] = parts[n]._replace(worth=inf)
        told |= words
    return parts


def _recalled(parts: list[_Unit], text: str) -> Recalled:
    message, _, match = parts[0].candidate
    spans = joined([unit.span for unit in parts if unit.span], text) if text else []
    reason = match.reason or "ranked" if match and match.reason != SHARES_WORDS else ""
    return Recalled(message, reason, spans)
