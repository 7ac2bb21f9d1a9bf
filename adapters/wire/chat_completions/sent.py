"""Reading a Chat Completions request."""

from collections.abc import Mapping
from typing import Any

import orjson

from turnlog.adapters.wire.chat_completions.reply import ChatReader
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.adapters.wire.sent import Wire
from turnlog.adapters.wire.values import without_cache_marks
from turnlog.engine.model.messages import NewMessage, read_message

# `read_message` also knows fields of our own, such as `key`, which a client must not set.
_FIELDS = (
    *("role", "content", "name", "refusal", "reasoning_content"),
    *("tool_calls", "tool_call_id", "function_call"),
)


def _read(message: Mapping[str, Any]) -> list[NewMessage]:
    fields = {name: message[name] for name in _FIELDS if name in message}
    return [read_message(without_cache_marks(fields))]


CHAT_COMPLETIONS = Wire(
    provider="openai",
    path="/chat/completions",
    history="messages",
    prompt=None,
    read_element=_read,
    format=ChatFormat,
    reader=ChatReader,
    error_event=lambda error: b"data: %b\n\n" % orjson.dumps({"error": error}),
)
