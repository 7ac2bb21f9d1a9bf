"""Reading a Chat Completions answer, streamed or whole, as providers really send it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from turnlog.adapters.wire.streamed import Remarks, Streamed
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import MAX_PARTS, clean_text
from turnlog.engine.model.messages import to_json
from turnlog.engine.model.parts import Opaque, Part, Reasoning, TextPart, ToolCall, Usage
from turnlog.engine.request.ports import Completion, Delta

_REASONS = {"function_call": "tool_calls", "max_tokens": "length", "model_length": "length"}
_FILTERED = re.compile(r"content_filter|safety|sensitive|prohibited|blocklist|recitation")
_FIELDS_READ = frozenset(
    {"role", "content", "refusal", "tool_calls", "function_call", "extra_content"}
    | {"reasoning", "reasoning_content", "reasoning_details"}
)
_FAILURES = ("error", "insufficient_system_resource", "network_error")


@dataclass(slots=True)
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: Streamed = field(default_factory=Streamed)
    extra: Any = None


class ChatReader:
    """`take` each chunk, then ask for the `completion`. Only the first choice is read."""

    is_ended = False  # only the stream's `[DONE]` marks the end

    def __init__(self, provider: str, wants_reasoning_back: bool = False) -> None:
        self._provider, self._wants_reasoning = provider, wants_reasoning_back
        self._text, self._reasoning = Streamed(), Streamed()
        self._calls: list[_Call] = []
        self._details: list[dict[str, Any]] = []
        self._extra: Any = None
        self._reason: str | None = None
        self._refused = self._answered = False
        self._usage: Usage | None = None
        self.remarks = Remarks()

    @property
    def is_finished(self) -> bool:
        return bool(self._reason)

    @property
    def text(self) -> str:
        return str(self._text)

    def take(self, chunk: dict[str, Any]) -> list[Delta]:
        deltas: list[Delta] = []
        try:
            if usage := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
                self._usage = _usage(usage)
            for choice in chunk.get("choices") or ():
                if not choice.get("index"):
                    self._answered = True
                    deltas += self._take_delta(choice.get("delta") or choice.get("message") or {})
                    self._reason = choice.get("finish_reason") or self._reason
                    self._usage = _usage(choice["usage"]) if choice.get("usage") else self._usage
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ProviderError(
                f"{self._provider} sent a chunk of unknown shape: {error}"
            ) from None
        return deltas

    def _take_delta(self, delta: dict[str, Any]) -> Iterator[Delta]:
        thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
        for detail in delta.get("reasoning_details") or ():
            self._take_detail(detail)
            if not (delta.get("reasoning") or delta.get("reasoning_content")):
                thought += detail.get("text") or detail.get("summary") or ""
        text = delta.get("content") or (delta.get("audio") or {}).get("transcript") or ""
        if isinstance(text, list):
            thought += "".join(_words(part.get("thinking")) for part in text)
            text = _words(text)
        if refusal := delta.get("refusal"):
            text, self._refused = text + refusal, True
        if thought and (new := self._reasoning.add(thought)):
            yield "reasoning", new
        if text and (new := self._text.add(text)):
            yield "text", new
        for call in delta.get("tool_calls") or ():
            self._take_call(call)
        if legacy_call := delta.get("function_call"):
            self._take_call({"index": 0, "function": legacy_call})
        self._extra = delta.get("extra_content") or self._extra
        for name in delta.keys() - _FIELDS_READ:
            self.remarks.keep(delta[name])

    def _take_detail(self, detail: dict[str, Any]) -> None:
        last = self._details[-1] if self._details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if not same or "data" in detail:
            self._details.append(dict(detail))
            return
        for name, value in detail.items():
            grows = name in ("text", "summary", "signature")
            last[name] = (
                (last.get(name) or "") + (value or "") if grows else value or last.get(name)
            )

    def _take_call(self, delta: dict[str, Any]) -> None:
        function = delta.get("function") or delta.get("custom") or {}
        index, id, name = delta.get("index"), str(delta.get("id") or ""), function.get("name") or ""
        arguments = function.get("arguments", function.get("input"))
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_json(arguments)
        call = next((c for c in reversed(self._calls) if index is None or c.index == index), None)
        if call is None or _is_another(call, id, name, arguments):
            if len(self._calls) >= MAX_PARTS:
                raise ProviderError(f"the reply makes over {MAX_PARTS:,} tool calls")
            self._calls.append(call := _Call(index))
        call.id = call.id or id
        call.name += "" if name == call.name else name  # some repeat it in every chunk
        if arguments != "{}" or str(call.arguments) != "{}":
            call.arguments.add(arguments)
        call.extra = delta.get("extra_content") or call.extra

    def completion(self, ended: bool) -> Completion:
        if self._reason in _FAILURES:
            raise ProviderError(
                f"{self._provider} broke off its reply ({self._reason})", retryable=True
            )
        if not (self._reason or (ended and self._answered)):
            raise ProviderError(f"the stream from {self._provider} ended early", retryable=True)
        reason = clean_text(str(self._reason or "stop"))[:40].lower()
        reason = "content_filter" if _FILTERED.search(reason) else _REASONS.get(reason, reason)
        if self._refused and reason != "content_filter":
            reason = "refusal"
        elif reason == "stop" and self._calls:
            reason = "tool_calls"
        return Completion(self._parts(), reason, self._usage)

    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        if thought := str(self._reasoning):
            parts.append(
                Reasoning(text=thought, provider="deepseek" if self._wants_reasoning else None)
            )
        for name, value in (("reasoning_details", self._details), ("extra_content", self._extra)):
            if value:
                parts.append(Opaque(provider=self._provider, name=name, data=to_json(value)))
        if self.text:
            parts.append(TextPart(text=self.text))
        return parts + [
            ToolCall(
                id=clean_text(call.id),
                name=clean_text(call.name),
                arguments=str(call.arguments) or "{}",
                extra=to_json(call.extra) if call.extra else None,
            )
            for call in self._calls
        ]


def _is_another(call: _Call, id: str, name: str, arguments: str) -> bool:
    """Some providers give no index, or the same one to every call."""
    if not (name and call.name):
        return False
    is_whole = str(call.arguments).rstrip().endswith("}") and arguments.lstrip().startswith("{")
    if id and call.id:
        return id != call.id or (is_whole and arguments != str(call.arguments))
    return is_whole or (call.index is None and (name != call.name or bool(id)))


def _words(value: Any) -> str:
    if isinstance(value, list):
        return "".join(part.get("text") or "" for part in value)
    return value or ""


def _usage(usage: dict[str, Any]) -> Usage:
    detailed = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    cached = (detailed, usage.get("prompt_cache_hit_tokens"), usage.get("cached_tokens"))
    return Usage(
        input=usage.get("prompt_tokens") or 0,
        output=usage.get("completion_tokens") or 0,
        cached=max((tokens for tokens in cached if tokens is not None), default=None),
    )
