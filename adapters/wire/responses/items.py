"""Reading items. A message is one kind of item, and a call, a result or a thought are others."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wire.values import kept
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.parts import Reasoning


def is_item(given: Mapping[str, Any]) -> bool:
    """Whether it is an item other than a message, which reads as any OpenAI-style one does."""
    kind = given.get("type")
    has_kind = isinstance(kind, str) and kind.endswith(("reasoning", "_call", "_call_output"))
    return has_kind and "role" not in given


def as_message(item: Mapping[str, Any]) -> dict[str, Any]:
    """In the shape that `read_message` takes."""
    kind, call_id = item["type"], item.get("call_id") or item.get("id")
    if kind.endswith("_call"):
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        call = {"id": call_id, "name": item.get("name") or kind, "arguments": arguments}
        return {"role": "assistant", "tool_calls": [call]}
    if kind.endswith("_call_output"):
        output = item["output"]
        is_part = isinstance(output, Mapping) and "type" in output
        return {"role": "tool", "tool_call_id": call_id, "content": [output] if is_part else output}
    if kind != "reasoning":
        raise InvalidInput(f"an item of the type {kind!r:.40} is not a message")
    thoughts = item.get("summary") or ()
    reasoning = Reasoning(text="\n\n".join(part["text"] for part in thoughts))
    return {"role": "assistant", "content": [reasoning, kept("reasoning", item)]}
