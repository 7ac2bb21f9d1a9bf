"""A client's Chat Completions request, parsed."""

import json
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NoReturn

import orjson

from turnlog.engine.align.keys import MatchKey, key_of
from turnlog.engine.model.errors import InvalidInput, LimitExceeded
from turnlog.engine.model.limits import clean_json, clean_text
from turnlog.engine.model.messages import NewMessage, read_message, to_json
from turnlog.engine.model.parts import (
    Opaque,
    text_of,
)

_PLAIN_ROLES = ("user", "assistant")
# `read_message` also knows fields of our own, such as `key`, which a client must not set.
_READ_FIELDS = (
    *("role", "content", "name", "refusal", "reasoning_content"),
    *("tool_calls", "tool_call_id", "function_call"),
)


@dataclass(frozen=True, slots=True)
class ClientRequest:
    """`instructions` are the system messages that open the body, and `messages` the others."""

    body: dict[str, Any]
    instructions: list[dict[str, Any]]
    messages: list[dict[str, Any]]
    keys: list[MatchKey]

    @property
    def prompt(self) -> str | None:
        texts = [text_of(read(message).content) for message in self.instructions]
        return "\n\n".join(texts) if texts else None

    @property
    def user(self) -> str | None:
        user = self.body.get("user")
        return None if user is None or not str(user).strip() else str(user)


def parse_request(data: bytes, default_model: str) -> ClientRequest:
    """Raises `InvalidInput`. Whatever else is wrong with the body is for the provider to say."""
    body = _parse_json(data)
    messages = body.get("messages") if isinstance(body, dict) else None
    if not (isinstance(messages, list) and messages and all(type(m) is dict for m in messages)):
        raise InvalidInput("the body needs `messages`, a list of one or more objects")
    body.setdefault("model", default_model)
    instructions = list(takewhile(lambda m: m.get("role") in ("system", "developer"), messages))
    rest = messages[len(instructions) :]
    return ClientRequest(body, instructions, rest, [_key_of_sent(message) for message in rest])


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


def _key_of_sent(message: dict[str, Any]) -> MatchKey:
    if is_plain(message):
        return MatchKey(message["role"], message["content"].strip())
    new = read(message)
    return key_of(new.role, new.content, new.extra.get("speaker"))
