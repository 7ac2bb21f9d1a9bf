"""A long message as short stretches, so that recall can bring back only those that match."""

import re
from collections.abc import Iterator

from turnlog.engine.model.events import Span

_BREAKS = [
    re.compile(pattern) for pattern in (r"\n\s*\n", r"\n", r"[.!?](?=\s)|[。！？]", r"[\s，、,]")
]


def stretches(text: str, chars: int) -> Iterator[Span]:
    """Of at most so many characters, each ending with a paragraph, line or sentence if it can."""
    start = 0
    while len(text) - start > chars:
        ends = (_last_end(mark, text, start + chars // 3, start + chars) for mark in _BREAKS)
        end = next(filter(None, ends), start + chars)
        yield start, end
        start = end
    yield start, len(text)


def _last_end(mark: re.Pattern[str], text: str, low: int, high: int) -> int:
    return max((found.end() for found in mark.finditer(text, low, high)), default=0)


def joined(spans: list[Span], text: str) -> list[Span]:
    """In order, with neighbours as one and no space at either end. A whole text has none."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        merged.append((merged.pop()[0] if merged and merged[-1][1] >= start else start, end))
    if merged == [(0, len(text))]:
        return []
    return [
        (end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip()))
        for start, end in merged
    ]
