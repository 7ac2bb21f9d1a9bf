"""Reading items. A message is one kind of item, and a call, a result or a thought are others."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wire.values import as_result, kept
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.parts import Reasoning

NAME = "responses"
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")
_ENDINGS = ("reasoning", "_call", "_output", "_list_tools", "compaction")


def is_item_type(kind: Any) -> bool:
    return isinstance(kind, str) and (kind.endswith(_ENDINGS) or kind.startswith("mcp_"))


def is_item(given: Mapping[str, Any]) -> bool:
    """Whether it is an item other than a message, which reads as any OpenAI-style one does."""
    return is_item_type(given.get("type")) and "role" not in given


def as_message(item: Mapping[str, Any]) -> dict[str, Any]:
    """In the shape that `read_message` takes."""
    kind, call_id = item["type"], item.get("call_id") or item.get("id")
    if not is_item_type(kind):
        raise InvalidInput(f"an item of the type {kind!r:.40} is not a message")
    if kind.endswith("_output"):
        output = item.get("output", item.get("tools"))  # a search for tools gives those
        return {"role": "tool", "tool_call_id": call_id, "content": _result(output)}
    if kind == "function_call" or (kind.endswith("_call") and item.get("call_id")):
        arguments = next((item[name] for name in _ARGUMENTS if item.get(name)), None)
        call = {"id": call_id, "name": item.get("name") or kind, "arguments": arguments}
        return {"role": "assistant", "tool_calls": [call]}
    if kind != "reasoning":  # such as a search that the provider ran itself, which awaits no result
        return {"role": "assistant", "content": [kept(kind, item)]}
    thoughts = item.get("summary") or item.get("content") or ()
    reasoning = Reasoning(text="\n\n".join(part["text"] for part in thoughts))
    # Nothing is stored at the provider, so only an item that holds its own content can go back.
    owner = NAME if item.get("encrypted_content") else "unknown"
    return {"role": "assistant", "content": [reasoning, kept("reasoning", item, owner)]}


def _result(output: Any) -> Any:
    return as_result([output] if isinstance(output, Mapping) and "type" in output else output)
