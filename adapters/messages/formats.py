"""Telling which format a message or a response is in, and handing it to that one's reader."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from turnlog.adapters.files.formats import langchain
from turnlog.adapters.wire.formats import read_response, read_sent
from turnlog.adapters.wire.values import MISSHAPEN, explained
from turnlog.engine.model.errors import InvalidInput, first_problem
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import clean_name
from turnlog.engine.model.messages import NewMessage, own_fields
from turnlog.engine.model.parts import Frozen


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
    if completion := read_response(message):
        model = message.get("model")
        return [completion.message(model=model and clean_name(model, "the model"))]
    if langchain.recognizes(message):
        return langchain.read(message)
    read = read_sent(message)
    # An item's `name` is its function's, and not a speaker's.
    return _with_own_fields(read, message if "role" in message else {**message, "name": None})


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
