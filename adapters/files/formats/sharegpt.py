"""ShareGPT, with LLaMA-Factory's tool roles and its parts of a `type` and a `value`."""

import json
from collections.abc import Mapping
from typing import Any

from turnlog.adapters.files.formats import openai
from turnlog.adapters.wire.values import as_text, kept, read_label
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import Part, Reasoning, TextPart, ToolCall

NAME = "sharegpt"
FIELDS = ("from", "value", *openai.FIELDS)
_TOOL_ROLES = ("function_call", "observation")
_ROLES = {
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "claude"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "function-response"), "tool"),
}


def recognizes(message: Mapping[str, Any]) -> bool:
    if "role" not in message:
        return "from" in message
    content = message.get("content")
    has_values = isinstance(content, list) and any(
        type(p) is dict and "value" in p for p in content
    )
    return has_values or message["role"] in _TOOL_ROLES


def read(message: Mapping[str, Any]) -> list[NewMessage]:
    role = read_label(message.get("role") or message["from"])
    content = message["content" if "content" in message else "value"]
    if role in ("function_call", "tool_call"):
        return [read_message({"role": "assistant", "content": _calls(content)})]
    role = _ROLES.get(role, role)
    if "role" in message and isinstance(content, list):
        parts = [part for given in content for part in _parts(given)]
        return [read_message({"role": role, "content": parts})]
    rest = {field: value for field, value in message.items() if field not in ("from", "value")}
    return openai.read({**rest, "role": role, "content": content})


def _parts(given: Mapping[str, Any]) -> list[Part]:
    match given["type"]:
        case "text":
            return [TextPart(text=given["value"])]
        case "reasoning":
            return [Reasoning(text=given["value"])]
        case "tool_call":
            return _calls(given["value"])
    return [kept(given["type"], given)]


def _calls(value: Any) -> list[Part]:
    """One call or a list of them. What a model wrote badly stays, as text."""
    try:
        calls = json.loads(value) if isinstance(value, str) else value
        return [
            ToolCall(name=call["name"], arguments=as_text(call.get("arguments") or {}))
            for call in (calls if isinstance(calls, list) else [calls])
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        return [TextPart(text=as_text(value))]
