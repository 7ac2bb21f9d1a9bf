"""A request's body, element by element, in words that a person can read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import Opaque, Reasoning, TextPart, ToolCall, ToolResult
from turnlog.engine.model.tokens import MESSAGE_TOKENS, estimate
from turnlog.engine.request.ports import Element


@dataclass(frozen=True, slots=True)
class Section:
    """One element of a request's body, as the provider reads it, with its estimated tokens."""

    role: str
    text: str
    tokens: int
    value: Any


def section_of(element: Element) -> Section:
    value = _without_cache_marks(element.value)
    words = [text for message in element.messages for text in _words(message) if text]
    text = "\n".join(words) if element.messages else orjson.dumps(value).decode()
    return Section(element.role, text, estimate(text) + MESSAGE_TOKENS, value)


def _words(message: NewMessage) -> Iterator[str]:
    if isinstance(message.content, str):
        yield message.content
        return
    for part in message.content:
        if isinstance(part, TextPart | ToolResult | Reasoning):
            yield part.text
        elif isinstance(part, ToolCall):
            yield f"{part.name}({part.arguments})"
        else:
            yield f"({part.name if isinstance(part, Opaque) else part.type})"


def _without_cache_marks(value: Any) -> Any:
    """A mark moves on each turn, and is no part of what is cached."""
    if isinstance(value, list):
        return [_without_cache_marks(item) for item in value]
    if not isinstance(value, dict):
        return value
    plain = {k: _without_cache_marks(v) for k, v in value.items() if k != "cache_control"}
    match plain.get("content"):
        case [{"type": "text", "text": text, **rest}] if not rest:  # a list only to hold a mark
            plain["content"] = text
    return plain
