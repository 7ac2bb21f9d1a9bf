"""Our OpenAI JSONL: a conversation to a line.

The messages hold only OpenAI's own fields, so that they can be sent as they are. What those have no
place for is in a list beside them, with an entry for each.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from turnlog.adapters.files.formats.exported import Exported
from turnlog.adapters.files.formats.printable import json_bytes
from turnlog.adapters.files.formats.transcript import read_time
from turnlog.engine.model.errors import InvalidInput, first_problem
from turnlog.engine.model.events import MessageAdded, to_datetime
from turnlog.engine.model.limits import clean_object
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import (
    Content,
    FilePart,
    ImagePart,
    Part,
    Reasoning,
    TextPart,
    ToolCall,
    ToolResult,
    text_of,
)

DETAILS = "turnlog_details"
PROMPT_DETAIL = {"prompt": True}
_DETAILED = (
    *("status", "model", "reason", "usage", "latency_ms", "speaker", "member", "metadata"),
    *("citations", "data", "redirect", "suggestions", "error"),
)
_UNSET: dict[str, Any] = {name: MessageAdded.model_fields[name].default for name in _DETAILED}
_AUDIO = "data:audio/"


def write(exported: Exported) -> Iterator[bytes]:
    metadata = dict(exported.metadata or {})
    title = exported.title if exported.is_renamed else None
    about = {"id": exported.id, "title": title, "user": exported.user}
    about |= {name: metadata.pop(name, None) for name in ("tools", "functions")}
    fields = {**about, "created": to_datetime(exported.created_at), "metadata": metadata or None}
    yield json_bytes({name: value for name, value in fields.items() if value is not None})[:-1]
    yield from _member("messages", map(_entry_shape, _kept(exported)))
    yield from _member(DETAILS, map(_detail, _kept(exported)))
    yield b"}\n"


def _kept(exported: Exported) -> Iterator[MessageAdded | str]:
    return (entry for entry in exported.entries() if isinstance(entry, str) or not entry.erased)


def _entry_shape(entry: MessageAdded | str) -> dict[str, Any]:
    if isinstance(entry, str):
        return {"role": "system", "content": entry}
    return shape(entry.role, entry.content, entry.speaker)


def unerased(messages: Iterable[MessageAdded]) -> Iterator[MessageAdded]:
    return (message for message in messages if not message.erased)


def restore(message: NewMessage, given: Mapping[str, Any], detail: Mapping[str, Any]) -> None:
    """Give a message back what its detail holds. If its text was edited since, the edit wins."""
    fields = clean_object(detail, "its detail")
    try:
        whole = MessageAdded.model_validate(
            {**fields, "seq": 0, "at": read_time(fields["time"]), "role": message.role}
        )
    except ValidationError as error:
        raise InvalidInput(f"bad detail: {first_problem(error)}") from None
    message.extra |= {name: getattr(whole, name) for name in _DETAILED if name in fields}
    message.extra |= {"at": whole.at, "member": whole.member}
    if "content" in fields and shape(whole.role, whole.content, whole.speaker) == given:
        checked = read_message({"role": whole.role, "content": whole.content})
        message.content, message.tokens = checked.content, checked.tokens


def shape(role: str, content: Content, speaker: str | None) -> dict[str, Any]:
    message: dict[str, Any] = {"role": role, "content": text_of(content)}
    if speaker and role != "tool":
        message["name"] = speaker
    if isinstance(content, str):
        return message
    said = [shaped for part in content if (shaped := _part(part))]
    if role != "tool" and (len(said) > 1 or any(part["type"] != "text" for part in said)):
        message["content"] = said
    for part in content:
        if isinstance(part, ToolCall):
            message.setdefault("tool_calls", []).append(_call(part))
            message["content"] = message["content"] or None
        elif isinstance(part, ToolResult):
            message["tool_call_id"] = part.call_id
            message |= {"name": part.name} if part.name else {}
        elif isinstance(part, Reasoning) and part.provider == "deepseek":
            message["reasoning_content"] = part.text
    return message


def _member(name: str, items: Iterable[Any]) -> Iterator[bytes]:
    yield b',"%b":[' % name.encode()
    for n, item in enumerate(items):
        yield b"," * bool(n) + json_bytes(item)
    yield b"]"


def _detail(message: MessageAdded | str) -> dict[str, Any]:
    if isinstance(message, str):
        return PROMPT_DETAIL
    values, content = vars(message), message.content
    detail = {"time": message.time} | {n: values[n] for n in _DETAILED if values[n] != _UNSET[n]}
    if not isinstance(content, str) and not _reads_back(message):
        detail["content"] = content
    return detail


def _reads_back(message: MessageAdded) -> bool:
    return read_message(shape(message.role, message.content, None)).content == message.content


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _part(part: Part) -> dict[str, Any] | None:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    if isinstance(part, ImagePart):
        detail = {"detail": part.detail} if part.detail else {}
        return {"type": "image_url", "image_url": {"url": part.url, **detail}}
    if not isinstance(part, FilePart):
        return None
    if part.url and part.url.startswith(_AUDIO):
        format, _, data = part.url.removeprefix(_AUDIO).partition(";base64,")
        return {"type": "input_audio", "input_audio": {"data": data, "format": format}}
    file = {"file_data": part.url, "file_id": part.file_id, "filename": part.name}
    return {"type": "file", "file": {name: value for name, value in file.items() if value}}
