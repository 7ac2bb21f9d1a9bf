"""LangChain messages, as `messages_to_dict`, `dumpd` and `model_dump` write them."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.adapters.wire.values import as_result, as_text, read_label
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import FilePart, ImagePart, Reasoning, TextPart, Usage

NAME = "langchain"
FIELDS = (
    *("type", "data", "lc", "id", "kwargs", "content", "name", "role", "status", "example"),
    *("additional_kwargs", "tool_calls", "invalid_tool_calls", "tool_call_id"),
)
_ROLES = {
    "human": "user",
    "ai": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "tool",
    "chat": None,
}


def recognizes(message: Mapping[str, Any]) -> bool:
    has_body = "data" in message or "kwargs" in message or "content" in message
    return has_body and "role" not in message and _kind(message) in _ROLES


def read(message: Mapping[str, Any]) -> list[NewMessage]:
    data = message.get("data") or message.get("kwargs") or message
    additional, content = data.get("additional_kwargs") or {}, data["content"]
    calls = [*(data.get("tool_calls") or ()), *(data.get("invalid_tool_calls") or ())]
    if isinstance(content, list) and _ROLES[_kind(message)] == "tool":
        content = as_result(
            [TextPart(text=b).model_dump() if type(b) is str else b for b in content]
        )
    if isinstance(content, list):
        repeated = ("tool_use", "tool_call", "function_call") if calls else ()
        content = [_part(b) for b in content if isinstance(b, str) or b.get("type") not in repeated]
    new = read_message(
        {
            "role": _ROLES[_kind(message)] or data["role"],
            "content": content,
            "name": data.get("name"),
            "tool_call_id": data.get("tool_call_id"),
            "tool_calls": [_call(call) for call in calls] or additional.get("tool_calls"),
            "function_call": None if calls else additional.get("function_call"),
            "reasoning_content": additional.get("reasoning_content"),
            "refusal": additional.get("refusal"),
            "metadata": {"artifact": data["artifact"]} if data.get("artifact") else None,
        }
    )
    if data.get("status") == "error" and new.role == "tool" and isinstance(new.content, tuple):
        result, *rest = new.content
        new.content = (result.model_copy(update={"outcome": "error"}), *rest)
    if usage := data.get("usage_metadata"):
        cached = (usage.get("input_token_details") or {}).get("cache_read")
        sent, written = usage["input_tokens"], usage["output_tokens"]
        new.extra["usage"] = Usage(input=sent, output=written, cached=cached)
    return [new]


def _kind(message: Mapping[str, Any]) -> str:
    """`ai`, from `ai`, `AIMessageChunk` or the path of the class `AIMessage`."""
    path = message.get("id")
    kind = path[-1] if "lc" in message and isinstance(path, list) and path else message.get("type")
    return read_label(kind).removesuffix("chunk").removesuffix("message")


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    arguments = as_text(call.get("args") or {})
    return {"id": call.get("id"), "name": call.get("name") or "", "arguments": arguments}


def _part(block: Any) -> Any:
    """LangChain passes each provider's blocks through, and has standard ones of its own."""
    if anthropic.is_theirs(block):
        return anthropic.part(block)
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text-plain" and "text" in block:
        return TextPart(text=block["text"])
    if kind == "reasoning" and "reasoning" in block:
        return Reasoning(text=block["reasoning"])
    if kind in ("image", "file", "audio") and "file" not in block:
        data = block.get("base64") or block.get("data")
        url = f"data:{block['mime_type']};base64,{data}" if data else block.get("url")
        if kind == "image" and url:
            return ImagePart(url=url)
        return FilePart(url=url, file_id=block.get("file_id"))
    return block
