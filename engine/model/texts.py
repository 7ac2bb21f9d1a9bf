"""All the text that an event holds, in the forms in which a person would recognise it."""

import json
import re
import unicodedata
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel

from turnlog.engine.model import events as e
from turnlog.engine.model.limits import clean_text

DIGEST_FIELDS = ("sha256", "prefix", "manner", "reply_digest", "fingerprint")
_NOT_TEXT = frozenset({*DIGEST_FIELDS, "source", "type", "outcome", "provider", "detail"})
_POLICY_TEXTS = ("global_system_prompt", "end_notice")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_DATA_URL = re.compile(r"data:([^,]{0,200});base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]+")
_JSON_TOKEN = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?|[\[\]{}]|\d[\d.]*', re.DOTALL)
_FIELD_NAME = re.compile(r"[a-z_]+")
_STRUCTURE = frozenset({"role", "type", "model", "object", "finish_reason"})
_WORDED = ("content", "text", "instructions", "output")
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
                    yield from (StoredText(place, form) for form in _readings(place, text))


def _field_texts(event: e.Event, field: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(event, e.MessageAdded) and field == "content":
        for part in event.parts:
            yield from ((part.type, text) for text in _strings(part))
        return
    if isinstance(event, e.RequestRecorded) and field in ("pieces", "body"):
        value = list(_literal_texts(event, value if field == "pieces" else [event.ops]))
    elif isinstance(event, e.PolicyChanged):
        value = [getattr(value, name) for name in _POLICY_TEXTS]
    elif isinstance(event, e.PromptPatched):
        value = [text for _, _, text in value]
    elif isinstance(event, e.ResponseRecorded):
        body = event.body.decode(errors="replace")
        has_json = event.is_raw and body.lstrip().startswith(("{", "data:", "event:", ":"))
        value = [*_json_texts(body), *_joined_chunks(body)] if has_json else body
    yield from ((field, text) for text in _strings(value))


def _literal_texts(request: e.RequestRecorded, recipes: Sequence[Sequence[Any]]) -> Iterator[str]:
    """What a request holds itself, such as a tool's description, beside what it cites."""
    is_ours = request.purpose in ("reply", "summary") and not request.is_clients
    for ops in recipes:
        literals = "".join([op if isinstance(op, str) else "\0" for op in ops])
        yield from _json_texts(literals, in_our_words=is_ours)


def _json_texts(source: str, in_our_words: bool = False) -> Iterator[str]:
    """The values in JSON that may not parse. The names and fixed values of a format are nobody's
    text, and neither is our own wording around the messages that we cite."""
    depth, name = 0, ""
    in_messages = is_a_message = source.startswith(('{"role"', '{"type":"function_call'))
    for token in _JSON_TOKEN.finditer(source):
        string, is_name = token[1], token[2]
        if token[0] in "[{]}":
            depth += 1 if token[0] in "[{" else -1
        elif is_name:
            name = string
            if depth == 1 and not is_a_message:
                in_messages = name in ("messages", "system", "input", "instructions")
            if not _FIELD_NAME.fullmatch(name):
                yield name
        elif name not in _STRUCTURE:
            is_wording = in_our_words and in_messages and name in _WORDED
            if not is_wording:
                yield token[0] if string is None else string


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


def _readings(place: str, text: str) -> Iterator[str]:
    """A file is read as text, and JSON, such as a call's arguments, also without its escapes."""
    data_url = _DATA_URL.match(text)
    start = data_url.end() if data_url else 0
    if (data_url or place == "file") and _BASE64.fullmatch(text, start):
        if not (data_url and data_url[1].startswith(("image/", "audio/", "video/"))):
            with suppress(ValueError):
                data = b64decode(text[start:])
                yield data.decode(json.detect_encoding(data), "replace")
        if data_url:
            return
    yield text
    while (plainer := _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)) != text:
        yield (text := clean_text(plainer))


def _joined_chunks(stream: str) -> list[str]:
    """A streamed response cuts its text anywhere. This joins the chunks of each field."""
    chunks: dict[tuple[str, ...], list[str]] = defaultdict(list)

    def gather(value: Any, path: tuple[str, ...]) -> None:
        if isinstance(value, str) and not _STRUCTURE.intersection(path[-1:]):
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
