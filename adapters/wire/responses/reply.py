"""Reading a response, streamed or whole."""

from collections.abc import Iterator, Mapping
from typing import Any

from turnlog.adapters.wire.failures import read_failure
from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.streamed import Remarks, Streamed
from turnlog.adapters.wire.values import MISSHAPEN, kept
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import MAX_PARTS, clean_object, clean_text
from turnlog.engine.model.messages import read_message, to_json
from turnlog.engine.model.parts import Opaque, Part, Reasoning, TextPart, ToolCall, Usage, parts_of
from turnlog.engine.request.ports import Completion, Delta

_REASONS = {"max_output_tokens": "length", "reasoning_deadline_exceeded": "length"}
_TEXT_DELTAS = ("output_text.delta", "refusal.delta")
_REASONING_DELTAS = ("reasoning_summary_text.delta", "reasoning_text.delta")


class ResponsesReader:
    """Deltas are only for showing. The reply is made of the finished items."""

    def __init__(self, provider: str) -> None:
        self.is_ended, self._provider = False, provider
        self._parts: list[Part] = []
        self._text, self._reasoning = Streamed(), Streamed()  # of the item that is being written
        self._has_items = self._has_shown_text = self._refused = False
        self._cut_short: str | None = None
        self._usage: Usage | None = None
        self.remarks = Remarks()

    @property
    def is_finished(self) -> bool:
        return self.is_ended

    def take(self, event: dict[str, Any]) -> list[Delta]:
        """An event of an unknown type is passed over."""
        try:
            return [delta for delta in self._take(event) if delta[1]]
        except MISSHAPEN as error:
            raise ProviderError(
                f"{self._provider} sent an event of unknown shape: {error}"
            ) from None

    def _take(self, event: dict[str, Any]) -> Iterator[Delta]:
        kind = str(event.get("type")).removeprefix("response.")
        if not self.remarks.ids:
            self._note_id(event.get("response") or event)
        if kind in _TEXT_DELTAS:
            yield from self._say(event["delta"])
        elif kind in _REASONING_DELTAS:
            yield "reasoning", self._reasoning.add(event["delta"])
        elif kind == "reasoning_summary_part.added" and event.get("summary_index"):
            yield "reasoning", self._reasoning.add("\n\n")
        elif kind == "output_item.done":
            yield from self._take_item(event["item"])
        elif kind in ("completed", "incomplete", "failed"):
            yield from self._take_response(event["response"])
        elif kind == "error":
            raise read_failure(self._provider, event, None)
        elif "output" in event and event.get("status") not in ("queued", "in_progress"):
            yield from self._take_response(event)

    def _note_id(self, named: Mapping[str, Any]) -> None:
        if isinstance(id := named.get("id"), str):
            self.remarks.ids.append(id)

    def _say(self, text: str) -> Iterator[Delta]:
        if text and self._has_shown_text and self._text.is_empty:
            yield "text", "\n"  # between two messages, as in the reply's `text`
        self._has_shown_text |= bool(text)
        yield "text", self._text.add(text)

    def _take_item(self, item: Mapping[str, Any]) -> Iterator[Delta]:
        parts = self._parts_of(item)
        self._note_id(item)
        if self._text.is_empty:
            yield from self._say("".join(p.text for p in parts if isinstance(p, TextPart)))
        if self._reasoning.is_empty:
            yield "reasoning", "".join(part.text for part in parts if isinstance(part, Reasoning))
        self._text, self._reasoning, self._has_items = Streamed(), Streamed(), True
        self._parts += parts
        if len(self._parts) > MAX_PARTS:
            raise ProviderError(f"the reply has over {MAX_PARTS:,} parts")

    def _parts_of(self, item: Mapping[str, Any]) -> list[Part]:
        if item["type"] != "message":
            item = clean_object(item, "an item")
            if not items.is_item(item):
                return [kept(item["type"], item)]
            return list(parts_of(read_message(items.as_message(item)).content))
        self._refused |= any(part["type"] == "refusal" for part in item["content"])
        for part in item["content"]:
            self.remarks.keep(part.get("annotations"))
        said = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
        parts: list[Part] = [TextPart(text=clean_text(said))] if said else []
        if parts and item.get("phase") == "commentary":  # or the model takes it for a final answer
            parts.insert(0, Opaque(provider=items.NAME, name="phase", data=to_json("commentary")))
        return parts

    def _take_response(self, response: Mapping[str, Any]) -> Iterator[Delta]:
        if response.get("error") or response.get("status") == "failed":
            raise read_failure(self._provider, response.get("error") or "no reason given", None)
        for item in () if self._has_items else response.get("output") or ():
            yield from self._take_item(item)
        if reason := (response.get("incomplete_details") or {}).get("reason"):
            self._cut_short = clean_text(_REASONS.get(reason, reason))[:40]
        if usage := response.get("usage"):
            cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
            sent, written = usage["input_tokens"], usage["output_tokens"]
            self._usage = Usage(input=sent, output=written, cached=cached)
        self.is_ended = True

    def completion(self, ended: bool) -> Completion:
        if not self.is_ended:
            raise ProviderError(f"the stream from {self._provider} ended early", retryable=True)
        parts = self._parts + ([] if self._text.is_empty else [TextPart(text=str(self._text))])
        reason = "tool_calls" if any(isinstance(part, ToolCall) for part in parts) else "stop"
        reason = "refusal" if self._refused else self._cut_short or reason
        return Completion(parts, reason, self._usage)
