"""Reading a whole response."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.values import kept
from turnlog.engine.model.limits import clean_object
from turnlog.engine.model.messages import read_message
from turnlog.engine.model.parts import Part, TextPart, ToolCall, Usage
from turnlog.engine.request.ports import Completion

_REASONS = {"max_output_tokens": "length"}


def read_response(response: Mapping[str, Any]) -> Completion:
    parts: list[Part] = []
    for item in response["output"]:
        if item["type"] in ("message", "reasoning", "function_call", "custom_tool_call"):
            content = read_message(items.as_message(item) if items.is_item(item) else item).content
            parts += [TextPart(text=content)] if isinstance(content, str) else content
        else:  # such as a search that the provider ran itself, which awaits no result
            parts.append(kept(item["type"], clean_object(item, "an item")))
    reason = "tool_calls" if any(isinstance(part, ToolCall) for part in parts) else "stop"
    if cut_short := (response.get("incomplete_details") or {}).get("reason"):
        reason = _REASONS.get(cut_short, cut_short)
    return Completion(parts, reason, _usage(response["usage"]) if response.get("usage") else None)


def _usage(usage: Mapping[str, Any]) -> Usage:
    cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
    return Usage(input=usage["input_tokens"], output=usage["output_tokens"], cached=cached or 0)
