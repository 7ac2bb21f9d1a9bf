"""The Agents SDK's items as messages that people can read, and back again exactly.

A message's `data` holds its item's JSON, cut where the message's own text belongs in it. So the
text is stored once, and whatever else the item has survives, known to us or not.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from turnlog.engine.errors import InvalidInput, LimitExceeded
from turnlog.engine.events import MessageAdded
from turnlog.engine.limits import check_size, clean_text
from turnlog.engine.messages import NewMessage, read_message
from turnlog.engine.parts import (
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


def message_of(item: Any) -> NewMessage:
    """Raises `InvalidInput` for what is not a JSON object."""
    if not isinstance(item, Mapping):
        raise InvalidInput(f"a session's item must be a mapping, not {type(item).__name__}")
    try:
        whole = json.dumps(item)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"a session's item must be JSON: {error}") from None
    message = _readable(item)
    plain = {"content": message.content, "role": message.role}
    if not (message.content and list(item.items()) == list(plain.items())):
        frame = whole.split(json.dumps(_longest_text(message.content)))
        check_size(sum(map(len, frame)), "the item")
        message.extra["data"] = {_FRAME: frame}
    return message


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
    items: list[Any] = [{"content": message.text, "role": message.role}] if message.text else []
    return items + [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
        for call in message.tool_calls
    ]


def _readable(item: Mapping[str, Any]) -> NewMessage:
    kind = clean_text(str(item.get("type") or "message"))
    try:
        if message := _as_chat_message(kind, item):
            return read_message(message)
    except LimitExceeded:
        raise
    except InvalidInput:
        pass  # a shape that we do not know loses nothing but its display
    if kind == "reasoning":
        with suppress(KeyError, TypeError):
            thoughts = [part["text"] for part in item.get("summary") or item.get("content") or ()]
            return NewMessage.of("assistant", (Reasoning(text=clean_text("\n".join(thoughts))),))
    return NewMessage.of("assistant", (Opaque(provider="agents", name=kind, data="{}"),))


def _as_chat_message(kind: str, item: Mapping[str, Any]) -> dict[str, Any] | None:
    if kind == "message":
        return {"role": item.get("role"), "content": item.get("content")}
    call_id = item.get("call_id") or item.get("id")
    if kind.endswith("_call"):
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        call = {"id": call_id, "name": item.get("name") or kind, "arguments": arguments}
        return {"role": "assistant", "tool_calls": [call]}
    if kind.endswith("_call_output"):
        output = item.get("output")
        content = [output] if isinstance(output, Mapping) else output
        return {"role": "tool", "tool_call_id": call_id, "content": content}
    return None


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
