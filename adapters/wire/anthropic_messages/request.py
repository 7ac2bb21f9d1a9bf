"""Writing a Messages request."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from turnlog.adapters.wire.body import (
    CACHE_MARK,
    cache_marked,
    for_this_request,
    is_signed,
    shared,
    with_params,
    with_schema,
)
from turnlog.engine.model.media import PDF, Attachment, is_image, is_link, media_type
from turnlog.engine.model.parts import FilePart, ImagePart, Opaque, Reasoning
from turnlog.engine.request.blocks import AnsweredCall, Attached, Block, Item, merge_text
from turnlog.engine.request.chat_format import CANNOT_TAKE, data_of
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.ports import Options
from turnlog.engine.request.text import RawJson, Text

_MAX_TOKENS = 4_096
_MAX_TOKENS_WITH_THINKING = 32_000
_THINKS_BY_DEFAULT = re.compile(r"claude-(?![123]\b)")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_Message = dict[str, Any]


class AnthropicFormat:
    def __init__(self, model: str) -> None:
        self.model = model
        self.name: str | None = f"anthropic:{model}"

    def frame(self, system: Text, options: Options, messages: Items) -> Piece:
        body: dict[str, Any] = {"model": self.model, "max_tokens": self._max_tokens(options)}
        if options.tools:
            body["tools"] = shared([_tool(tool) for tool in options.tools])
            body["tool_choice"] = None if options.allow_calls else {"type": "none"}
        if str(system := with_schema(system, options)).strip():
            body["system"] = [{"type": "text", "text": system, "cache_control": CACHE_MARK}]
        body["messages"] = [messages]
        body["stream"] = options.stream or None
        return with_params(body, options.params)

    def _max_tokens(self, options: Options) -> int:
        """Thinking counts toward it. The SDK refuses a high one without streaming, and other
        servers of this format may have no room for it."""
        thinks = options.stream and _THINKS_BY_DEFAULT.match(self.model)
        least = _MAX_TOKENS_WITH_THINKING if thinks or options.needs_room_to_think else 0
        budget: int = (options.params.get("thinking") or {}).get("budget_tokens", 0)
        return max(least, _MAX_TOKENS + budget)

    def messages(self, blocks: Sequence[Block], options: Options) -> list[Piece]:
        marked = cache_marked(blocks)
        pieces: list[Piece] = []
        for first, last in _runs(blocks):
            run = blocks[first : last + 1]
            thinks = [is_signed(block, options, self.name) for block in run]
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
                    messages[-1]["content"][-1]["cache_control"] = CACHE_MARK
            pieces.append(for_this_request(messages, run, _messages))
        return pieces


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
    written = block.as_written() if thinking else [*merge_text(items), *calls]
    content = [found for item in written if (found := _content(item, block.role, thinking))]
    messages = [{"role": block.role, "content": content}]
    if calls:
        messages.append({"role": "user", "content": [_result(call) for call in calls]})
    return messages


def _content(item: Item | AnsweredCall, role: str, thinking: bool) -> Any:
    if isinstance(item, AnsweredCall):
        return {
            "type": "tool_use",
            "id": item.id,
            "name": item.name,
            "input": RawJson(item.arguments),
        }
    if isinstance(item, Text):
        return {"type": "text", "text": item} if str(item).strip() else None
    part = item.part
    if isinstance(part, ImagePart | FilePart):
        return _attachment(item, part) if role == "user" else None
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


def _attachment(item: Attached, part: Attachment) -> dict[str, Any]:
    kind, source = media_type(part), None
    if not part.url:
        source = {"type": "file", "file_id": item.cite("file_id")}
    elif is_link(part) and (is_image(part) or kind in (PDF, "")):
        source = {"type": "url", "url": item.cite("url")}
    elif not is_link(part) and kind in (PDF, *_IMAGE_TYPES):
        source = {"type": "base64", "media_type": kind, "data": data_of(item)}
    if source is None:
        return {"type": "text", "text": CANNOT_TAKE}
    return {"type": "image" if is_image(part) else "document", "source": source}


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
