"""The markers that ChatGPT's page turns into links and names, and that nobody saw as text."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from turnlog.engine.model.limits import clean_text

# A marker is a kind and its fields, between characters of Unicode's private area.
_MARKER = re.compile(r"( ?)(?:\ue200([^\ue200\ue201]*)\ue201|【[^【】†]{0,40}†[^【】]{0,200}】)")
_STRAY = re.compile(r"[\ue200-\ue206]")
_LISTS_OF_SOURCES = ("items", "sources", "supporting_websites", "fallback_items")


def as_seen(text: str, metadata: Mapping[str, Any] | None) -> str:
    """A tool's text has no `metadata`, and keeps its brackets, which hold a page's own links."""
    references = (metadata or {}).get("content_references") or ()
    shown = {reference.get("matched_text"): reference.get("alt") for reference in references}

    def replacement(marker: re.Match[str]) -> str:
        if metadata is None and marker[2] is None:
            return marker[0]
        words = _words(*(marker[2] or "cite").split("\ue202"), shown=shown.get(marker[0].lstrip()))
        return marker[1] + words if words else ""

    return _STRAY.sub("", _MARKER.sub(replacement, text))


def _words(kind: str, *fields: str, shown: str | None) -> str:
    if kind.endswith("entity") and fields:
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(fields[0])[1])
    if kind == "url" and len(fields) > 1 and fields[1].startswith("http"):
        return f"[{fields[0]}]({fields[1]})"
    return "" if kind.endswith("cite") else shown or ""


def sources(metadata: Mapping[str, Any]) -> list[dict[str, str]]:
    """What the markers cite, once each, as a message's citations."""
    older = [citation.get("metadata") or {} for citation in metadata.get("citations") or ()]
    found: dict[str, str] = {}
    for source in _within([*(metadata.get("content_references") or ()), *older]):
        if id := source.get("url") or (source.get("type") == "file" and source.get("name")):
            found.setdefault(clean_text(id), clean_text(source.get("title") or ""))
    return [{"id": id, "title": title} for id, title in found.items()]


def _within(references: Any) -> Iterator[Mapping[str, Any]]:
    for reference in references:
        if isinstance(reference, dict):
            yield reference
            for name in _LISTS_OF_SOURCES:
                yield from _within(reference.get(name) or ())
