"""Messages on their way in: checked, cleaned and counted, but not yet events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError

from turnlog.engine.model.errors import InvalidInput, LimitExceeded, first_problem
from turnlog.engine.model.limits import (
    MAX_PARTS,
    check_size,
    clean_json,
    clean_name,
    clean_object,
    clean_text,
)
from turnlog.engine.model.media import with_text
from turnlog.engine.model.parts import (
    Citation,
    Content,
    FilePart,
    ImagePart,
    Opaque,
    Part,
    Reasoning,
    Role,
    TextPart,
    ToolCall,
    ToolResult,
    parts_of,
    text_of,
)
from turnlog.engine.model.tokens import count_content, estimate

Input = str | Sequence[Part | Mapping[str, Any]]
"""A message's content: text, or a list of our parts or OpenAI-style ones."""

_ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}
_PARTS = (TextPart, ImagePart, FilePart, ToolCall, ToolResult, Reasoning, Opaque)


@dataclass(slots=True)
class NewMessage:
    """`extra` holds any other fields of `MessageAdded`."""

    role: Role
    content: Content
    tokens: int
    extra: dict[str, Any]

    @classmethod
    def of(cls, role: Role, content: Content, **extra: Any) -> "NewMessage":
        """From content that is already clean."""
        return cls(role, content, count_content(content, estimate), extra)

    @property
    def speaker(self) -> str | None:
        speaker: str | None = self.extra.get("speaker")
        return speaker

    @property
    def member(self) -> str | None:
        """Whom it is from or for, if it says. A speaker with no id is known by their name."""
        extra = self.extra
        member: str | None = extra.get("member")
        return extra.get("speaker") if "member" not in extra and self.role == "user" else member


def read_message(message: Mapping[str, Any]) -> NewMessage:
    """An OpenAI-style message. It may also have the fields that `own_fields` reads."""
    if type(message) is not dict and not isinstance(message, Mapping):
        raise InvalidInput(f"a message must be a mapping, not {type(message).__name__}")
    given = message.get("role")
    role = _ROLES.get(given.lower()) if isinstance(given, str) else None
    if role is None:
        raise InvalidInput(f"the role must be user, assistant, tool or system, not {given!r:.60}")
    content = message.get("content")
    if len(message) == 2 and isinstance(content, str) and role != "tool":
        text = clean_text(content, "the message")
        return NewMessage(role, text, estimate(text), {})
    try:
        return NewMessage.of(role, _content(role, message), **own_fields(role, message))
    except ValidationError as error:
        raise InvalidInput(f"bad message: {first_problem(error)}") from None
    except (KeyError, TypeError, AttributeError) as error:
        problem = (
            f"{error} is missing" if isinstance(error, KeyError) else "a field's type is wrong"
        )
        raise InvalidInput(f"bad message part or tool call: {problem}") from None


def require_content(message: NewMessage) -> NewMessage:
    content = message.content
    if text_of(content).strip():
        return message
    if any(isinstance(part, ImagePart | FilePart) for part in parts_of(content)):
        return message
    raise InvalidInput("the message is empty")


def own_fields(role: Role, message: Mapping[str, Any]) -> dict[str, Any]:
    """What a caller may tell us of a message, beside what a provider would read."""
    extra: dict[str, Any] = {}
    if role != "tool" and (speaker := message.get("speaker") or message.get("name")):
        extra["speaker"] = clean_text(speaker, "the speaker")
    for field in ("member", "key"):
        if (name := message.get(field)) is not None:
            extra[field] = clean_name(name, f"the {field}")
    if metadata := message.get("metadata"):
        extra["metadata"] = clean_object(metadata, "the metadata")
    if (data := message.get("data")) is not None:
        extra["data"] = clean_json(data, "the data")
    if citations := message.get("citations"):
        extra["citations"] = tuple(Citation.model_validate(citation) for citation in citations)
    if (time := message.get("time")) is not None:
        if not isinstance(time, datetime) or time.tzinfo is None:
            raise InvalidInput(f"a message's time must be a datetime with a zone, not {time!r:.60}")
        extra["at"] = round(time.timestamp() * 1000)
    return extra


def _content(role: Role, message: Mapping[str, Any]) -> Content:
    parts = _parts(message.get("content"))
    if role == "tool":
        parts = _as_result(parts, message)
    elif role == "assistant":
        if reasoning := message.get("reasoning_content"):
            thought = clean_text(reasoning, "the reasoning")
            parts.insert(0, Reasoning(text=thought, provider="deepseek"))
        if not parts:
            parts = _parts(message.get("refusal"))
        calls = message.get("tool_calls") or ()
        _check_count(len(calls))
        parts += [_call(call) for call in calls]
        if legacy_call := message.get("function_call"):
            parts.append(_call({"function": legacy_call}))
    _check_count(len(parts))
    size = sum(len(text) for part in parts for text in vars(part).values() if type(text) is str)
    check_size(size, "the message")
    for part in parts:
        owner = {ToolCall: "assistant", ToolResult: "tool"}.get(type(part), role)
        if owner != role:
            raise InvalidInput(f"a {part.type} belongs in a message with the role {owner}")
    return simplest([with_text(part) if isinstance(part, FilePart) else part for part in parts])


def simplest(parts: Sequence[Part]) -> Content:
    if len(parts) == 1 and isinstance(parts[0], TextPart):
        return parts[0].text
    return tuple(parts) or ""


def joined(run: Sequence[NewMessage]) -> NewMessage:
    """The items of one reply, as one message with the first one's fields."""
    parts: list[Part] = []
    for content in (message.content for message in run):
        parts += [TextPart(text=content)] if isinstance(content, str) else content
    return NewMessage.of("assistant", simplest(parts), **run[0].extra)


def _as_result(parts: list[Part], message: Mapping[str, Any]) -> list[Part]:
    results = sum(isinstance(part, ToolResult) for part in parts)
    if results > 1:
        raise InvalidInput("a tool message holds one result; send one message for each")
    if results:
        return parts
    result = ToolResult(
        call_id=clean_text(message.get("tool_call_id") or "", "the call id"),
        name=clean_text(message.get("name") or "", "the tool's name") or None,
        text="\n".join(part.text for part in parts if isinstance(part, TextPart)),
    )
    return [result, *(part for part in parts if not isinstance(part, TextPart))]


def _parts(content: Any) -> list[Part]:
    if content is None or content == "":
        return []
    if isinstance(content, str):
        return [TextPart(text=clean_text(content, "the message"))]
    if not isinstance(content, list | tuple):
        raise InvalidInput(f"content must be text or a list of parts, not {type(content).__name__}")
    _check_count(len(content))
    return [_part(part) for part in content]


def _check_count(parts: int) -> None:
    if parts > MAX_PARTS:
        raise LimitExceeded(f"the message has {parts:,} parts; the limit is {MAX_PARTS:,}")


def _part(given: Any) -> Part:
    if isinstance(given, _PARTS):
        return type(given)(**clean_object(vars(given), "a part"))
    if isinstance(given, str):
        return TextPart(text=clean_text(given, "a part"))
    part = clean_object(given, "a part")
    match part["type"]:
        case "text" | "input_text" | "output_text":
            return TextPart(text=part["text"])
        case "refusal":
            return TextPart(text=part["refusal"])
        case "image_url" | "input_image" if part.get("image_url"):
            image = part["image_url"]
            if isinstance(image, str):
                return ImagePart(url=image, detail=part.get("detail"))
            return ImagePart(url=image["url"], detail=image.get("detail"))
        case "file" | "input_file":
            file = part.get("file", part)
            url = file.get("file_data") or file.get("file_url")
            return FilePart(url=url, file_id=file.get("file_id"), name=file.get("filename"))
        case "input_audio":
            audio = part["input_audio"]
            return FilePart(url=f"data:audio/{audio['format']};base64,{audio['data']}")
    return Opaque(provider="unknown", name=part["type"], data=orjson.dumps(part).decode())


def _call(given: Any) -> ToolCall:
    call = clean_object(
        given.model_dump() if isinstance(given, BaseModel) else given, "a tool call"
    )
    function = call.get("function") or call.get("custom") or call
    arguments = function.get("arguments", function.get("input"))
    extra = call.get("extra_content")
    return ToolCall(
        id=call.get("id") or "",
        name=function["name"],
        arguments=arguments if isinstance(arguments, str) else to_json(arguments or {}),
        extra=to_json(extra) if extra else None,
    )


def to_json(value: Any) -> str:
    return orjson.dumps(clean_json(value, "the value")).decode()


@dataclass(frozen=True, slots=True)
class Verdict:
    blocked: bool
    reason: str = ""
