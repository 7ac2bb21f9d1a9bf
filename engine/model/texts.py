"""All the text that an event holds, in the forms in which a person would recognise it."""

import json
import re
import unicodedata
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel

from turnlog.engine.model import events as e
from turnlog.engine.model.limits import clean_text

_NOT_TEXT = frozenset(
    {"sha256", "prefix", "fingerprint", "source", "type", "outcome", "provider", "detail"}
)
_POLICY_TEXTS = ("global_system_prompt", "end_notice")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_DATA_URL = re.compile(r"data:([^,]{0,200});base64,")
_SSE_DATA = re.compile(r"(?m)^data:(.*)$")


class StoredText(NamedTuple):
    """`place` is the event's field or, within a message's content, the type of the part."""

    place: str
    text: str


def fold(text: str) -> str:
    """Without differences of case or width."""
    return unicodedata.normalize("NFKC", text).casefold()


def stored_texts(event: e.Event) -> Iterator[StoredText]:
    for group in event.erasable:
        for field in group:
            if field not in _NOT_TEXT and (value := getattr(event, field)):
                for place, text in _field_texts(event, field, value):
                    yield from (StoredText(place, form) for form in _readings(text))


def _field_texts(event: e.Event, field: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(event, e.MessageAdded) and field == "content":
        for part in event.parts:
            yield from ((part.type, text) for text in _strings(part))
        return
    if isinstance(event, e.RequestRecorded) and field in ("pieces", "body"):
        recipes = value if field == "pieces" else [value]
        value = [op for ops in recipes for op in ops if isinstance(op, str)]
    elif isinstance(event, e.PolicyChanged):
        value = [getattr(value, name) for name in _POLICY_TEXTS]
    elif isinstance(event, e.ResponseRecorded):
        body = event.body.decode(errors="replace")
        value = [body, *_joined_chunks(body)]
    yield from ((field, text) for text in _strings(value))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, BaseModel):
        value = [item for name, item in value if name not in _NOT_TEXT]
    elif isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
    elif value and value is not True:
        yield str(value)


def _readings(text: str) -> Iterator[str]:
    """A file is read as text, and JSON, such as a call's arguments, also without its escapes."""
    if data_url := _DATA_URL.match(text):
        if not data_url[1].startswith(("image/", "audio/", "video/")):
            with suppress(ValueError):
                yield b64decode(text[data_url.end() :]).decode(errors="replace")
        return
    yield text
    while (plainer := _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)) != text:
        yield (text := clean_text(plainer))


def _joined_chunks(stream: str) -> list[str]:
    """A streamed response cuts its text anywhere. This joins the chunks of each field."""
    chunks: dict[tuple[str, ...], list[str]] = defaultdict(list)

    def gather(value: Any, path: tuple[str, ...]) -> None:
        if isinstance(value, str):
            chunks[path].append(value)
        elif isinstance(value, list):
            for item in value:
                gather(item, path)
        elif isinstance(value, dict):
            for name, item in value.items():
                gather(item, (*path, str(value.get("index")), name))

    for data in _SSE_DATA.findall(stream):
        with suppress(ValueError, RecursionError):
            gather(json.loads(data), ())
    return [clean_text("".join(field)) for field in chunks.values()]
