"""Telling which format a message or a response is in, and handing it to that one's reader."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from turnlog.adapters.files.formats import langchain
from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.adapters.wire.anthropic_messages.reply import AnthropicReader
from turnlog.adapters.wire.chat_completions.reply import ChatReader
from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.responses.reply import read_response
from turnlog.adapters.wire.streamed import ReplyReader
from turnlog.adapters.wire.values import MISSHAPEN, explained
from turnlog.engine.model.errors import InvalidInput, first_problem
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import clean_name
from turnlog.engine.model.messages import NewMessage, own_fields, read_message
from turnlog.engine.model.parts import Frozen
from turnlog.engine.request.ports import Completion


def read_by_format(given: Any) -> list[NewMessage]:
    message = _as_plain(given)
    if not isinstance(message, Mapping):
        raise InvalidInput(f"a message must be a mapping, not {type(message).__name__}")
    try:
        return _read(message)
    except ValidationError as error:
        raise InvalidInput(f"bad message: {first_problem(error)}") from None
    except ProviderError as error:
        raise InvalidInput(f"bad response: {error}") from None
    except MISSHAPEN as error:
        raise explained(error) from None


def _read(message: Mapping[str, Any]) -> list[NewMessage]:
    if isinstance(blocks := message.get("content"), list | tuple):
        message = {**message, "content": [_as_plain(block) for block in blocks]}
    if completion := _completion(message):
        model = message.get("model")
        return [completion.message(model=model and clean_name(model, "the model"))]
    if items.is_item(message):
        return _with_own_fields(
            [read_message(items.as_message(message))], {**message, "name": None}
        )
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
        fields = given.model_dump(by_alias=True, exclude_none=True, warnings=False)
        return to_jsonable_python(fields, bytes_mode="base64", fallback=str)
    return given
