"""Writing a Messages request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from turnlog.adapters.wire.body import for_this_request, shared, with_params, with_schema
from turnlog.engine.model.parts import FilePart, ImagePart, Opaque, Reasoning
from turnlog.engine.request.blocks import AnsweredCall, Attached, Block, Item
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.ports import Options
from turnlog.engine.request.text import RawJson, Text

_MAX_TOKENS = 4_096
_CACHE_MARK = {"type": "ephemeral"}
_Message = dict[str, Any]


class AnthropicFormat:
    def __init__(self, model: str) -> None:
        self.model, self.name = model, f"anthropic:{model}"

    def frame(self, system: Text, options: Options, messages: Items) -> Piece:
        thinking = (options.params.get("thinking") or {}).get("budget_tokens", 0)
        body: dict[str, Any] = {
            "model": self.model,
            "max_tokens": options.max_output or _MAX_TOKENS + thinking,
        }
        if options.tools:
            body["tools"] = shared([_tool(tool) for tool in options.tools])
            body["tool_choice"] = None if options.allow_calls else {"type": "none"}
        if str(system := with_schema(system, options)).strip():
            body["system"] = [{"type": "text", "text": system, "cache_control": _CACHE_MARK}]
        body["messages"] = [messages]
        body["stream"] = options.stream or None
        return with_params(body, options.params)

    def messages(self, blocks: Sequence[Block], options: Options) -> list[Piece]:
        """The cache marks go before the newest user turn, and at the end of a tool loop so far."""
        newest = max(n for n, block in enumerate(blocks) if block.role == "user")
        marked = {newest - 1, len(blocks) - 1} - {newest}
        pieces: list[Piece] = []
        for first, last in _runs(blocks):
            run = blocks[first : last + 1]
            thinks = [self._may_send_thinking(block, options) for block in run]
            if first == last and first not in marked and not thinks[0]:
                pieces.append(run[0].piece(_messages))
                continue
            messages: list[_Message] = []
            for n, block in enumerate(run):
                new = _messages(block, thinks[n])
                if messages and block.role == "user":  # results come first in the user's turn
                    messages[-1]["content"] += new.pop()["content"]
                messages += new
                if first + n in marked and messages[-1]["content"]:
                    messages[-1]["content"][-1]["cache_control"] = _CACHE_MARK
            pieces.append(for_this_request(messages, run, _messages))
        return pieces

    def _may_send_thinking(self, block: Block, options: Options) -> bool:
        is_signed = block.message is not None and block.message.seq in options.signed
        return is_signed and block.is_by(self.name)


def _runs(blocks: Sequence[Block]) -> list[tuple[int, int]]:
    """Each block alone, except that a user's words join the tool results just before them."""
    runs: list[tuple[int, int]] = []
    for n, block in enumerate(blocks):
        if n and block.role == "user" and blocks[n - 1].has_calls:
            runs[-1] = (n - 1, n)
        else:
            runs.append((n, n))
    return runs


def _messages(block: Block, thinking: bool = False) -> list[_Message]:
    items, calls = block.body()
    content = [found for item in items if (found := _content(item, block.role, thinking))]
    content += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": _input(call)}
        for call in calls
    ]
    messages = [{"role": block.role, "content": content}]
    if calls:
        messages.append({"role": "user", "content": [_result(call) for call in calls]})
    return messages


def _content(item: Item, role: str, thinking: bool) -> Any:
    if isinstance(item, Text):
        return {"type": "text", "text": item} if str(item).strip() else None
    part = item.part
    if isinstance(part, ImagePart | FilePart):
        kind = "image" if isinstance(part, ImagePart) else "document"
        return {"type": kind, "source": _source(item, part)} if role == "user" else None
    if not thinking or part.provider != "anthropic":
        return None
    if isinstance(part, Reasoning):
        return {
            "type": "thinking",
            "thinking": item.cite("text"),
            "signature": item.cite("signature"),
        }
    assert isinstance(part, Opaque)
    return RawJson(item.cite("data"))


def _source(item: Attached, part: ImagePart | FilePart) -> dict[str, Any]:
    if not part.url:
        return {"type": "file", "file_id": item.cite("file_id")}
    if not part.url.startswith("data:"):
        return {"type": "url", "url": item.cite("url")}
    comma = part.url.find(",")
    media_type = part.url[5:comma].partition(";")[0]
    return {"type": "base64", "media_type": media_type, "data": item.cite("url").slice(comma + 1)}


def _input(call: AnsweredCall) -> Any:
    """It must be an object, and another provider's model may have written anything."""
    try:
        is_object = isinstance(orjson.loads(str(call.arguments)), dict)
    except orjson.JSONDecodeError:
        is_object = False
    return RawJson(call.arguments) if is_object else {"arguments": call.arguments}


def _result(call: AnsweredCall) -> dict[str, Any]:
    result: dict[str, Any] = {"type": "tool_result", "tool_use_id": call.id}
    if str(call.result).strip():
        result["content"] = call.result
    if call.failed:
        result["is_error"] = True
    return result


def _tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    if "function" not in tool:  # already in Anthropic's form
        return tool
    function = tool["function"]
    return {
        "name": function["name"],
        "description": function.get("description", ""),
        "input_schema": function.get("parameters") or {"type": "object", "properties": {}},
    }
