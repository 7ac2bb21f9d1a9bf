"""A client's call, parsed, and what makes two wordings of a message the same message."""

import json
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple, NoReturn

import orjson

from turnlog.engine.errors import InvalidInput, LimitExceeded
from turnlog.engine.events import MessageAdded
from turnlog.engine.limits import clean_json, clean_text
from turnlog.engine.messages import NewMessage, read_message, to_json
from turnlog.engine.parts import Content, FilePart, ImagePart, Opaque, ToolCall, ToolResult, text_of

_PLAIN_ROLES = ("user", "assistant")
# `read_message` also knows fields of our own, such as `key`, which a client must not set.
_READ_FIELDS = (
    *("role", "content", "name", "refusal", "reasoning_content"),
    *("tool_calls", "tool_call_id", "function_call"),
)


class Gist(NamedTuple):
    """A message without what clients change in sending it back: spacing, reasoning, fields."""

    role: str
    text: str
    rest: tuple[str, ...] = ()

    def is_cut_from(self, whole: "Gist") -> bool:
        """As when a client strips retrieved passages from a question, or thoughts from a reply."""
        is_alike = (self.role, self.rest) == (whole.role, whole.rest)
        return is_alike and bool(self.text or self.rest) and self.text in whole.text


@dataclass(frozen=True, slots=True)
class Call:
    """`instructions` are the system messages that open the body, and `messages` the others."""

    body: dict[str, Any]
    instructions: list[dict[str, Any]]
    messages: list[dict[str, Any]]
    gists: list[Gist]

    @property
    def prompt(self) -> str | None:
        texts = [text_of(read(message).content) for message in self.instructions]
        return "\n\n".join(texts) if texts else None

    @property
    def user(self) -> str | None:
        user = self.body.get("user")
        return None if user is None or not str(user).strip() else str(user)


def parse_call(data: bytes, default_model: str) -> Call:
    """Raises `InvalidInput`. Whatever else is wrong with the body is for the provider to say."""
    body = _parse_json(data)
    messages = body.get("messages") if isinstance(body, dict) else None
    if not (isinstance(messages, list) and messages and all(type(m) is dict for m in messages)):
        raise InvalidInput("the body needs `messages`, a list of one or more objects")
    body.setdefault("model", default_model)
    instructions = list(takewhile(lambda m: m.get("role") in ("system", "developer"), messages))
    rest = messages[len(instructions) :]
    return Call(body, instructions, rest, [_gist_of_sent(message) for message in rest])


def _parse_json(data: bytes) -> Any:
    # Not orjson, which rounds a huge integer and refuses half a surrogate pair.
    try:
        body = json.loads(data, parse_int=_exact_integer, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        raise InvalidInput("the body is not valid JSON") from None
    try:
        orjson.dumps([[body]])  # with room for the nesting that a recipe adds
    except orjson.JSONEncodeError:
        return clean_json(body, "the body")
    return body


def _exact_integer(digits: str) -> int | orjson.Fragment:
    return int(digits) if len(digits) < 19 else orjson.Fragment(digits)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def read(message: dict[str, Any]) -> NewMessage:
    """One of a shape that we do not know is kept whole, since the provider may know it."""
    try:
        return read_message({name: message[name] for name in _READ_FIELDS if name in message})
    except LimitExceeded:
        raise
    except InvalidInput:
        name = clean_text(str(message.get("role")))
        return NewMessage.of(
            "user", (Opaque(provider="unknown", name=name, data=to_json(message)),)
        )


def is_plain(message: dict[str, Any]) -> bool:
    return (
        len(message) == 2
        and type(message.get("content")) is str
        and message.get("role") in _PLAIN_ROLES
    )


def gist_of(message: MessageAdded) -> Gist:
    return _gist(message.role, message.content, message.speaker)


def _gist_of_sent(message: dict[str, Any]) -> Gist:
    if is_plain(message):
        return Gist(message["role"], message["content"].strip())
    new = read(message)
    return _gist(new.role, new.content, new.extra.get("speaker"))


def _gist(role: str, content: Content, speaker: str | None) -> Gist:
    rest = [speaker] if speaker and role == "user" else []
    for part in () if isinstance(content, str) else content:
        match part:
            case ToolCall():  # clients parse the arguments, and write them out again
                rest += (part.id, part.name, "".join(part.arguments.split()) or "{}")
            case ToolResult():
                rest.append(part.call_id)
            case ImagePart():
                rest.append(part.url)
            case FilePart():
                rest.append(part.url or part.file_id or "")
            case Opaque() if role != "assistant":
                rest.append(part.data)
    return Gist(role, text_of(content).strip(), tuple(rest))
