"""Reading the arguments of `add`, `extend`, `prepare` and their like."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from pydantic import BaseModel

from turnlog.adapters.wire.responses.items import is_item_type
from turnlog.adapters.wire.values import explained
from turnlog.engine.decide.plan import Incoming
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import clean_name
from turnlog.engine.model.messages import (
    NewMessage,
    joined,
    own_fields,
    read_message,
    require_content,
)
from turnlog.engine.model.parts import ToolCall, parts_of
from turnlog.engine.turn.options import quoted

_QUESTION_FIELDS = ("speaker", "member", "metadata", "key")


class MessageFields(TypedDict, total=False):
    speaker: str | None
    member: str | None
    metadata: Mapping[str, Any] | None
    citations: Sequence[Any] | None
    data: Any
    time: datetime | None
    key: str | None
    tool_calls: Sequence[Any] | None
    tool_call_id: str | None
    name: str | None


def read_messages(messages: Any) -> list[NewMessage]:
    """The items of one Responses reply become one message, as they are in the other formats."""
    if isinstance(messages, str | bytes | Mapping | BaseModel) or not isinstance(
        messages, Iterable
    ):
        raise InvalidInput("messages must be a list of mappings, each with a role and content")
    read: list[NewMessage] = []
    follows_item = False
    for n, given in enumerate(messages, 1):
        try:
            new = read_any(given)
        except InvalidInput as error:
            raise explained(error, f"message {n}") from None
        is_item = new[0].role == "assistant" and _is_item(given)
        if is_item and follows_item and new[0].extra == read[-1].extra:
            new = [joined([read.pop(), new[0]])]
        read += new
        follows_item = is_item
    return read


def read_one(role: str, content: Any, fields: Mapping[str, Any]) -> NewMessage:
    message = {"role": role, "content": content}
    if type(content) is str and not fields:
        return read_message(message)
    if fields:
        for name in fields.keys() - MessageFields.__optional_keys__:
            raise InvalidInput(f"a message has no field {name!r}")
        message |= {name: value for name, value in fields.items() if value is not None}
    first, *others = read_any(message)
    if others or (first.role == "tool" and role == "user"):
        raise InvalidInput("each tool result is a message of its own; add them with `extend`")
    return first


def read_keyed(messages: Any, key: str | None) -> list[NewMessage]:
    """The key of the whole list goes on the first message that is not part of the prompt."""
    read = read_messages(messages)
    if key is not None and (first := next((new for new in read if new.role != "system"), None)):
        first.extra["key"] = clean_name(key, "the key")
    return read


def read_question(content: Any, options: Mapping[str, Any]) -> Incoming:
    fields = options and {name: options[name] for name in _QUESTION_FIELDS if name in options}
    question = require_content(read_one("user", content, fields))
    return Incoming(question, quoted(options.get("quote")))


def read_member(options: Mapping[str, Any]) -> str | None:
    member = options.get("member")
    return None if member is None else clean_name(member, "the member")


def read_edit(role: str, content: Any) -> NewMessage:
    if role == "tool":
        raise InvalidInput("a tool's result cannot be edited; retract it instead")
    message = read_one(role, content, {})
    has_calls = any(isinstance(part, ToolCall) for part in parts_of(message.content))
    return message if has_calls else require_content(message)


def read_reply(response: Any, fields: Mapping[str, Any]) -> NewMessage:
    """A provider's whole response, or just its message."""
    first, *others = read_any(response)
    if others or first.role != "assistant":
        raise InvalidInput("a reply must be one response, or one message of the assistant")
    first.extra |= own_fields("assistant", fields)
    return first


def read_any(message: Any) -> list[NewMessage]:
    if type(message) is dict and type(message.get("content")) is str and "role" in message:
        return [read_message(message)]
    from turnlog.adapters.messages.formats import read_by_format  # slow to import

    return read_by_format(message)


def _is_item(given: Any) -> bool:
    kind = given.get("type") if isinstance(given, dict) else getattr(given, "type", None)
    return kind == "message" or is_item_type(kind)
