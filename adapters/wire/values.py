"""Reading the loose values that messages come with."""

import json
from collections.abc import Mapping
from typing import Any
from unicodedata import normalize

from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.parts import Opaque


def read_label(value: Any) -> str:
    """A role or a type, however it was typed."""
    return normalize("NFKC", str(value)).strip().rstrip(".").lower()


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_result(value: Any) -> Any:
    """A tool's result as content. JSON that is not a list of parts becomes its text."""
    is_parts = isinstance(value, list) and all(isinstance(p, dict) and "type" in p for p in value)
    return value if value is None or (is_parts and value) else as_text(value)


def kept(name: Any, value: Mapping[str, Any], provider: str = "unknown") -> Opaque:
    """A part that we have no shape for. It stays in the message, and goes to no other provider."""
    return Opaque(provider=provider, name=str(name), data=as_text(value))


def without_cache_marks(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """A mark moves on each call, and is no part of the message."""
    content = message.get("content")
    if not isinstance(content, list):
        return message
    unmarked = [
        {name: value for name, value in part.items() if name != "cache_control"}
        if isinstance(part, dict)
        else part
        for part in content
    ]
    return {**message, "content": unmarked}


MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)
"""Readers take a message's shape on trust. These are what a message of another shape raises."""


def explained(error: Exception, within: str = "") -> InvalidInput:
    prefix = f"{within}: " if within else ""
    if isinstance(error, InvalidInput):
        return type(error)(f"{prefix}{error}")
    if isinstance(error, KeyError):
        return InvalidInput(f"{prefix}{error!s:.60} is missing")
    return InvalidInput(f"{prefix}a field's type is wrong")
