"""The Agents SDK's items as messages that people can read, and back again exactly.

A message's `data` holds its item's JSON, cut where the message's own text belongs in it. So the
text is stored once, and whatever else the item has survives, known to us or not.
"""

import json
from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.values import MISSHAPEN
from turnlog.batch import Batch
from turnlog.engine.model.errors import InvalidInput, LimitExceeded
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import (
    Content,
    FilePart,
    ImagePart,
    Opaque,
    Reasoning,
    TextPart,
    ToolCall,
    ToolResult,
)

_FRAME = "agents_item"


def add_item(batch: Batch, item: Any) -> None:
    """Raises `InvalidInput` for what is not a JSON object."""
    if not isinstance(item, Mapping):
        raise InvalidInput(f"a session's item must be a mapping, not {type(item).__name__}")
    try:
        whole = json.dumps(item)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"a session's item must be JSON: {error}") from None
    message = _readable(item)
    plain = {"content": message.content, "role": message.role}
    data = None
    if not (message.content and list(item.items()) == list(plain.items())):
        data = {_FRAME: whole.split(json.dumps(_longest_text(message.content)))}
    batch.add(message.role, message.content, data=data)


def take_last_item(batch: Batch, message: MessageAdded) -> None:
    """Of a message that makes several items, the others stay."""
    if len(items_of(message)) == 1:
        batch.retract(message.seq)
    else:
        last = message.tool_calls[-1]
        batch.edit(message.seq, [part for part in message.parts if part is not last])


def items_of(message: MessageAdded) -> list[Any]:
    """A message that did not come from an item, such as an imported one, may make several."""
    if not message.usable:
        return []
    if isinstance(message.data, dict) and _FRAME in message.data:
        return [json.loads(json.dumps(_longest_text(message.content)).join(message.data[_FRAME]))]
    if message.role == "tool":
        results = [part for part in message.parts if isinstance(part, ToolResult)]
        return [
            {"type": "function_call_output", "call_id": result.call_id, "output": result.text}
            for result in results
        ]
    said: list[Any] = [{"content": message.text, "role": message.role}] if message.text else []
    return said + [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
        for call in message.tool_calls
    ]


def _readable(item: Mapping[str, Any]) -> NewMessage:
    """What people should see of an item. Its frame keeps the rest."""
    kind = clean_text(str(item.get("type") or "message"))
    said = {"role": item.get("role"), "content": item.get("content")}
    try:
        message = read_message(said if kind == "message" else items.as_message(item))
    except LimitExceeded:
        raise
    except MISSHAPEN:  # a shape that we do not know loses nothing but its display
        return NewMessage.of("assistant", (Opaque(provider="agents", name=kind, data="{}"),))
    return NewMessage.of("assistant", message.content[:1]) if kind == "reasoning" else message


def _longest_text(content: Content) -> str:
    """Stored frames depend on this choice, so it must never change."""
    texts = [content] if isinstance(content, str) else []
    for part in () if isinstance(content, str) else content:
        if isinstance(part, TextPart | ToolResult | Reasoning):
            texts.append(part.text)
        elif isinstance(part, ToolCall):
            texts.append(part.arguments)
        elif isinstance(part, ImagePart | FilePart):
            texts.append(part.url or "")
    return max(texts, key=len, default="")
