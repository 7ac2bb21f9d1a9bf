"""What a caller hands us as messages: ours or any provider's, as dicts or as an SDK's objects."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from pydantic import BaseModel, ValidationError

from turnlog.adapters.files.formats import langchain
from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.adapters.wire.anthropic_messages.reply import AnthropicReader
from turnlog.adapters.wire.chat_completions.reply import ChatReader
from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.responses.reply import read_response
from turnlog.adapters.wire.streamed import ReplyReader
from turnlog.adapters.wire.values import MISSHAPEN, explained
from turnlog.engine.decide.plan import Incoming
from turnlog.engine.model.errors import InvalidInput, first_problem
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import clean_name
from turnlog.engine.model.messages import (
    NewMessage,
    own_fields,
    read_message,
    require_content,
    simplest,
)
from turnlog.engine.model.parts import Frozen, Part, TextPart, ToolCall, parts_of
from turnlog.engine.request.ports import Completion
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
            message = _as_plain(given)
            new = read_any(message)
        except InvalidInput as error:
            raise explained(error, f"message {n}") from None
        is_item = new[0].role == "assistant" and "type" in message and not new[0].extra
        if is_item and follows_item:
            new = [_joined(read.pop(), new[0])]
        read += new
        follows_item = is_item
    return read


def read_one(role: str, content: Any, fields: Mapping[str, Any]) -> NewMessage:
    message = {"role": role, "content": content}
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
    fields = {name: options[name] for name in _QUESTION_FIELDS if name in options}
    question = require_content(read_one("user", content, fields))
    return Incoming(question, quoted(options.get("quote")))


def read_edit(role: str, content: Any) -> NewMessage:
    if role == "tool":
        raise InvalidInput("a tool's result cannot be edited; retract it instead")
    message = read_one(role, content, {})
    has_calls = any(isinstance(part, ToolCall) for part in parts_of(message.content))
    return message if has_calls else require_content(message)


def read_reply(response: Any, fields: Mapping[str, Any]) -> NewMessage:
    """A provider's whole response, or just its message."""
    first, *others = read_any(_as_plain(response))
    if others or first.role != "assistant":
        raise InvalidInput("a reply must be one response, or one message of the assistant")
    first.extra |= own_fields("assistant", fields)
    return first


def read_any(message: Any) -> list[NewMessage]:
    if not isinstance(message, Mapping):
        raise InvalidInput(f"a message must be a mapping, not {type(message).__name__}")
    if type(message.get("content")) is str and "role" in message:
        return [read_message(message)]
    try:
        return _read_by_format(message)
    except ValidationError as error:
        raise InvalidInput(f"bad message: {first_problem(error)}") from None
    except ProviderError as error:
        raise InvalidInput(f"bad response: {error}") from None
    except MISSHAPEN as error:
        raise explained(error) from None


def _read_by_format(message: Mapping[str, Any]) -> list[NewMessage]:
    if isinstance(blocks := message.get("content"), list | tuple):
        message = {**message, "content": [_as_plain(block) for block in blocks]}
    if completion := _completion(message):
        model = message.get("model")
        return [completion.message(model=model and clean_name(model, "the model"))]
    if items.is_item(message):
        return [read_message(items.as_message(message))]
    for format in (anthropic, langchain):
        if format.recognizes(message):
            read: list[NewMessage] = format.read(message)
            return _with_own_fields(read, message) if "role" in message else read
    return [read_message(message)]


def _completion(response: Mapping[str, Any]) -> Completion | None:
    reader: ReplyReader
    if response.get("object") == "response":
        return read_response(response)
    if "choices" in response:
        reader = ChatReader("openai", "deepseek" in str(response.get("model")))
    elif response.get("type") == "message" and "usage" in response:
        reader = AnthropicReader()
    else:
        return None
    reader.take(dict(response))
    return reader.completion(ended=True)


def _with_own_fields(read: list[NewMessage], message: Mapping[str, Any]) -> list[NewMessage]:
    """Each gets them all, but only the first gets the key, which must be unique."""
    for new in read:
        new.extra |= own_fields(new.role, message if new is read[0] else {**message, "key": None})
    return read


def _as_plain(given: Any) -> Any:
    """An SDK's object as the JSON that it stands for. Our own parts stay as they are."""
    if isinstance(given, BaseModel) and not isinstance(given, Frozen):
        return given.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    return given


def _joined(first: NewMessage, second: NewMessage) -> NewMessage:
    parts: list[Part] = []
    for content in (first.content, second.content):
        parts += [TextPart(text=content)] if isinstance(content, str) else content
    return NewMessage.of("assistant", simplest(parts))
