"""Text that remembers which event it came from, so that a request can cite it, not copy it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import orjson

from turnlog.engine.log.conversation import ConversationAt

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
    """Text that is itself JSON, to be sent as a value and not as a string.

    A recipe can cite a whole string in that way, but a slice only with escaping. So a slice is
    cited in the stretches that escaping leaves alone, and what lies between them is literal.
    """

    __slots__ = ("spans", "whole")

    def __init__(self, text: Text) -> None:
        first = text.spans[0] if len(text.spans) == 1 else None
        self.whole = first if isinstance(first, Cite) and first.start is None else None
        self.spans = [] if self.whole else text.replace(_NOT_PLAIN_IN_JSON, r"\g<0>").spans


def cited_prompt(conversation: ConversationAt) -> Text:
    if not conversation.prompt:
        return Text()
    base, patch = conversation.prompt_events(conversation.state.prompt)
    whole = Text.cite(base.seq, "text", base.text)
    if patch is None:
        return whole
    stretches: list[Text] = []
    done = 0
    for n, (start, end, text) in enumerate(patch.patches):
        stretches += (whole.slice(done, start), Text.cite(patch.seq, f"patches.{n}.2", text))
        done = end
    return Text(*stretches, whole.slice(done))
