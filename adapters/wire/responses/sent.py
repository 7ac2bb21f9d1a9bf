"""Reading a Responses request."""

from collections.abc import Mapping
from typing import Any

import orjson

from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.responses.reply import ResponsesReader
from turnlog.adapters.wire.responses.request import ResponsesFormat
from turnlog.adapters.wire.sent import Wire
from turnlog.adapters.wire.values import kept
from turnlog.engine.model.messages import NewMessage, read_message


def read_item(item: Mapping[str, Any]) -> list[NewMessage]:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "additional_tools":
        return []
    if kind == "item_reference":
        return [NewMessage.of("assistant", (kept(kind, item),))]
    said = {"role": item.get("role"), "content": item.get("content")}
    return [read_message(said if kind == "message" else items.as_message(item))]


def _error_event(error: Mapping[str, Any]) -> bytes:
    """OpenAI's documents have its fields at the top, and its SDK looks for them under `error`."""
    return b"event: error\ndata: %b\n\n" % orjson.dumps({**error, "type": "error", "error": error})


RESPONSES = Wire(
    provider="openai",
    path="/responses",
    history="input",
    prompt="instructions",
    read_element=read_item,
    format=lambda provider, model, host: ResponsesFormat(provider, model),
    reader=ResponsesReader,
    error_event=_error_event,
    splits_replies=True,
)
