"""A conversation that is a list of messages, bare or inside an object, in any of four formats."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice, repeat
from types import ModuleType
from typing import Any

from turnlog.adapters.files.formats import langchain, openai, openai_lines, sharegpt
from turnlog.adapters.files.formats.spool import Spool
from turnlog.adapters.files.formats.transcript import (
    Findings,
    Listed,
    read_id,
    read_time,
    read_title,
    spelled_out,
)
from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.adapters.wire.values import MISSHAPEN, explained
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import clean_json, clean_object
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import text_of

LISTS = ("messages", "conversations", "conversation", "history", "traj", "input", "items")
"""Where a conversation's messages are looked for first."""

_FORMATS = (sharegpt, anthropic, openai, langchain)  # from the narrowest test of a message
_GROUPS = ("conversation_id", "session_id", "thread_id")
_IDS = ("id", "uuid", *_GROUPS)
_PROMPTS = ("system", "system_prompt", "instructions")
_TIMES = ("time", "timestamp", "created_at", "create_time", "created")
_TOOLS = ("tools", "functions")


def format_of(message: Any) -> ModuleType | None:
    if isinstance(message, dict):
        for format in _FORMATS:
            if format.recognizes(message):
                return format
    return None


def is_list(value: Any) -> bool:
    return isinstance(value, list | Spool)


def has_messages(value: Any) -> bool:
    return is_list(value) and any(map(format_of, islice(value, 8)))


def is_conversation(record: Any) -> bool:
    return isinstance(record, dict) and any(has_messages(record[n]) for n in LISTS if n in record)


def conversation_of(message: Mapping[str, Any]) -> str | None:
    """The id of the conversation that a message on a line of its own says that it is in."""
    return next((read_id(message[name]) for name in _GROUPS if name in message), None)


def list_in(record: Mapping[str, Any]) -> str | None:
    """The name of the member that holds the messages."""
    for name in (*LISTS, *record):
        if has_messages(record.get(name)):
            return name
    return next((name for name in LISTS[:2] if record.get(name) == []), None)


def read(record: Mapping[str, Any], name: str, findings: Findings) -> Listed:
    """A conversation with one bad message is refused whole, so that it loads once it is mended."""
    rest = dict(record)
    messages, details = rest.pop(name), rest.pop(openai_lines.DETAILS, None)
    listed = Listed(source=anthropic.NAME if "system" in rest else openai.NAME)
    _take_fields(listed, rest)
    if details is not None and len(details) != len(messages):
        findings.passed_over[f"{openai_lines.DETAILS} that no longer fit their messages"] += 1
        details = None
    for n, (message, detail) in enumerate(zip(messages, details or repeat(None), strict=False), 1):
        try:
            add(listed, message, detail)
        except MISSHAPEN as error:
            raise explained(error, f"message {n:,}") from None
    findings.passed_over.update(f"{field!r:.40} fields" for field in rest if rest[field])
    return listed


def add(listed: Listed, given: Any, detail: Mapping[str, Any] | None = None) -> None:
    """System messages that open the list are its prompt."""
    format = format_of(given)
    if format is None:
        raise InvalidInput("it is not a message: it has no role")
    if format is not openai:
        listed.source = format.NAME
    messages: list[NewMessage] = format.read(given)
    if detail == openai_lines.PROMPT_DETAIL:
        listed.prompts[len(listed.messages)] = text_of(messages[0].content)
        return
    if detail:
        openai_lines.restore(messages[0], given, detail)
    elif len(given) > 2:
        _keep_other_fields(messages, given, format.FIELDS)
    for message in messages:
        if message.role == "system" and not (listed.messages or detail):
            _add_to_prompt(listed, message)
        else:
            listed.messages.append(message, len(spelled_out(message.content)))


def _add_to_prompt(listed: Listed, message: NewMessage) -> None:
    listed.system = "\n\n".join(filter(None, (listed.system, text_of(message.content))))


def _take_fields(listed: Listed, rest: dict[str, Any]) -> None:
    """Move out of `rest` all that the conversation keeps."""
    listed.id = next((read_id(rest.pop(name)) for name in _IDS if read_id(rest.get(name))), None)
    listed.title = read_title(rest.pop("title", None))
    listed.user = read_id(rest.pop("user")) if read_id(rest.get("user")) else None
    listed.created = _take_time(rest)
    for name in _PROMPTS:
        _add_to_prompt(listed, read_message({"role": "system", "content": rest.pop(name, None)}))
    metadata = rest.pop("metadata") if isinstance(rest.get("metadata"), dict) else {}
    listed.metadata = clean_object(metadata, "the metadata")
    for name, value in list(rest.items()):
        if value is not None and (name in _TOOLS or not isinstance(value, dict | list | Spool)):
            with suppress(InvalidInput):  # such as NaN, which is then counted as passed over
                listed.metadata |= clean_json({name: value}, name)
                del rest[name]


def _keep_other_fields(
    messages: list[NewMessage], given: Mapping[str, Any], known: Iterable[str]
) -> None:
    rest = {name: value for name, value in given.items() if name not in known and value is not None}
    at = _take_time(rest)
    if isinstance(rest.get("metadata"), dict):
        rest |= rest.pop("metadata")
    if rest := {name: value for name, value in rest.items() if value not in ([], {})}:
        metadata = messages[0].extra.setdefault("metadata", {})
        metadata |= clean_object(rest, "the message")
    if at is not None:
        for message in messages:
            message.extra["at"] = at


def _take_time(fields: dict[str, Any]) -> int | None:
    """No format of these has a time. One that we cannot read for certain stays as metadata."""
    for name in _TIMES:
        if name in fields:
            with suppress(InvalidInput):
                at = read_time(fields[name])
                del fields[name]
                return at
    return None
