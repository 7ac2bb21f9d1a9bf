"""Reading an Anthropic Messages answer, streamed or whole."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from turnlog.adapters.wire.anthropic_messages.messages import whole_texts
from turnlog.adapters.wire.streamed import Remarks, Streamed
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import MAX_PARTS, clean_text
from turnlog.engine.model.messages import to_json
from turnlog.engine.model.parts import Opaque, Part, Reasoning, Removal, TextPart, ToolCall, Usage
from turnlog.engine.request.ports import Completion, Delta

_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}
_GROWING = ("text", "thinking", "signature", "partial_json")


class AnthropicReader:
    def __init__(self) -> None:
        self.is_ended = False
        self._blocks: dict[int, dict[str, Any]] = {}
        self._grown: dict[int, dict[str, Streamed]] = defaultdict(lambda: defaultdict(Streamed))
        self._usage: dict[str, int] = {}
        self._reason: str | None = None
        self.remarks = Remarks()

    @property
    def is_finished(self) -> bool:
        return bool(self._reason)

    def take(self, event: dict[str, Any]) -> list[Delta]:
        """An event of an unknown type is passed over."""
        try:
            return list(self._take(event))
        except (AttributeError, KeyError, TypeError) as error:
            raise ProviderError(f"anthropic sent an event of unknown shape: {error}") from None

    def _take(self, event: dict[str, Any]) -> Iterator[Delta]:
        match event.get("type"):
            case "message" | "message_start":
                message = event.get("message", event)
                self._take_outcome(message, message)
                for index, block in enumerate(message.get("content") or ()):
                    yield from self._start(index, block)
            case "content_block_start":
                yield from self._start(event["index"], event["content_block"])
            case "content_block_delta":
                yield from self._grow(event["index"], event["delta"])
            case "message_delta":
                self._take_outcome(event.get("delta") or {}, event)
            case "message_stop":
                self.is_ended = True

    def _take_outcome(self, ending: dict[str, Any], counted: dict[str, Any]) -> None:
        self._reason = ending.get("stop_reason") or self._reason
        if edits := (counted.get("context_management") or {}).get("applied_edits"):
            self.remarks.removed = [_removal(edit) for edit in edits[:MAX_PARTS]]
        usage = counted.get("usage") or {}
        for name, n in usage.items():  # a later event may repeat a count as 0
            if isinstance(n, int) and (n or name not in self._usage):
                self._usage[name] = n

    def _start(self, index: int, block: dict[str, Any]) -> Iterator[Delta]:
        if len(self._blocks) >= MAX_PARTS:
            raise ProviderError(f"the reply has over {MAX_PARTS:,} parts")
        self._blocks[index] = block
        self.remarks.keep(block.get("citations"))
        if block.get("type") in ("text", "thinking"):
            yield from self._grow(index, block)

    def _grow(self, index: int, delta: dict[str, Any]) -> Iterator[Delta]:
        if index not in self._blocks:
            yield from self._start(index, {"type": "thinking" if "thinking" in delta else "text"})
        self.remarks.keep(delta.get("citation"))
        if delta.get("type") == "compaction_delta":
            self._blocks[index] = {**self._blocks[index], **delta, "type": "compaction"}
        for name in _GROWING:
            if delta.get(name) and (new := self._grown[index][name].add(delta[name])):
                if name == "text":
                    yield "text", new
                elif name == "thinking":
                    yield "reasoning", new

    def completion(self, ended: bool) -> Completion:
        if not (self._reason or (ended and self._blocks)):
            raise ProviderError("the stream from anthropic ended early", retryable=True)
        parts = whole_texts(
            _part(block, {name: str(self._grown[index][name]) for name in _GROWING})
            for index, block in self._blocks.items()
        )
        count = self._usage.get
        cached = count("cache_read_input_tokens")
        sent = count("input_tokens", 0) + (cached or 0) + count("cache_creation_input_tokens", 0)
        usage = Usage(input=sent, output=count("output_tokens", 0), cached=cached)
        reason = clean_text(str(self._reason or "end_turn"))[:40]
        return Completion(
            parts, _REASONS.get(reason, reason), usage if sent or usage.output else None
        )


def _removal(edit: dict[str, Any]) -> Removal:
    """Such as `clear_tool_uses_20250919`, with its `cleared_tool_uses`."""
    figures = {
        name: n for name, n in edit.items() if name.startswith("cleared_") and type(n) is int
    }
    tokens = figures.pop("cleared_input_tokens", None)
    kind = re.sub(r"_\d+$|\W", "", str(edit["type"])[:64], flags=re.ASCII)
    return Removal(kind=kind, count=next(iter(figures.values()), None), tokens=tokens)


def _compact(arguments: str) -> str:
    """The input is an object in this format, so the spacing of its stream means nothing."""
    try:
        return to_json(json.loads(arguments))
    except (ValueError, RecursionError):
        return arguments


def _part(block: dict[str, Any], grown: dict[str, str]) -> Part:
    match block.get("type"):
        case "text":
            return TextPart(text=grown["text"])
        case "thinking":
            signature = grown["signature"] or None
            provider = "anthropic" if signature else None
            return Reasoning(text=grown["thinking"], provider=provider, signature=signature)
        case "tool_use":
            arguments = _compact(grown["partial_json"]) or to_json(block.get("input") or {})
            id, name = (clean_text(str(block.get(field) or "")) for field in ("id", "name"))
            return ToolCall(id=id, name=name, arguments=arguments)
    if grown["partial_json"].endswith("}"):
        block = {**block, "input": json.loads(grown["partial_json"])}
    return Opaque(provider="anthropic", name=str(block.get("type")), data=to_json(block))
