"""Text that remembers which event it came from, so that a request can cite it, not copy it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import orjson

_NOT_PLAIN_IN_JSON = re.compile(r'["\\\x00-\x1f]+')


class Cite(NamedTuple):
    """`value` stands at `path` (such as `content.0.text`) in event `seq`.

    `start` is where it begins in that string, or None if it is the whole string.
    """

    seq: int
    path: str
    value: str
    start: int | None = None


class Text:
    """A string made of our own words and of citations."""

    __slots__ = ("spans",)

    def __init__(self, *items: str | Cite | Text) -> None:
        self.spans: list[str | Cite] = []
        for item in items:
            if isinstance(item, Text):
                self.spans += item.spans
            elif item if isinstance(item, str) else item.value:
                self.spans.append(item)

    @classmethod
    def cite(cls, seq: int, path: str, value: str) -> Text:
        return cls(Cite(seq, path, value))

    @classmethod
    def join(cls, separator: str, texts: Iterable[Text]) -> Text:
        joined = cls()
        for text in texts:
            if joined.spans and text.spans:
                joined.spans.append(separator)
            joined.spans += text.spans
        return joined

    def __str__(self) -> str:
        return "".join([span if isinstance(span, str) else span.value for span in self.spans])

    def __bool__(self) -> bool:
        return bool(self.spans)

    def slice(self, start: int, end: int | None = None) -> Text:
        parts: list[str | Cite] = []
        offset = 0
        for span in self.spans:
            value = span if isinstance(span, str) else span.value
            low = max(start - offset, 0)
            part = value[low : None if end is None else max(end - offset, 0)]
            if isinstance(span, str) or len(part) == len(value):
                parts.append(part if isinstance(span, str) else span)
            else:
                parts.append(Cite(span.seq, span.path, part, (span.start or 0) + low))
            offset += len(value)
        return Text(*parts)

    def replace(self, pattern: re.Pattern[str], replacement: str | Callable[[str], str]) -> Text:
        parts: list[str | Text] = []
        start = 0
        for match in pattern.finditer(str(self)):
            new = replacement(match[0]) if callable(replacement) else match.expand(replacement)
            parts += (self.slice(start, match.start()), new)
            start = match.end()
        return Text(*parts, self.slice(start)) if parts else self

    def as_json_string(self) -> Text:
        escaped = self.replace(_NOT_PLAIN_IN_JSON, lambda run: orjson.dumps(run).decode()[1:-1])
        return Text('"', escaped, '"')


class RawJson:
    """Cited text that is itself JSON, to be sent as a value and not as a string.

    A recipe can only cite with escaping, so the text is cited in the stretches that escaping
    leaves alone. Quotes, backslashes and line breaks between them become literals.
    """

    __slots__ = ("spans",)

    def __init__(self, text: Text) -> None:
        self.spans = text.replace(_NOT_PLAIN_IN_JSON, r"\g<0>").spans
