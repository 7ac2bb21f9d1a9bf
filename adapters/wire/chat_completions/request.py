"""Writing a Chat Completions request, with the small differences between providers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from turnlog.adapters.wire.body import (
    CACHE_MARK,
    cache_marked,
    for_this_request,
    shared,
    with_params,
    with_schema,
)
from turnlog.engine.model.parts import Opaque, Reasoning
from turnlog.engine.request.blocks import Attached, Block
from turnlog.engine.request.chat_format import chat_messages, system_message
from turnlog.engine.request.params import provider_of
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.ports import Options
from turnlog.engine.request.text import RawJson, Text

_REASONING_MODEL = r"o\d|gpt-(?:[5-9]|\d\d(?!-turbo))"
_OWN_REASONING_FIELDS = re.compile("openrouter|groq|cerebras")
"""These serve Kimi, and refuse or rename its `reasoning_content`."""


class ChatFormat:
    def __init__(self, provider: str, model: str | None, host: str = "") -> None:
        self.provider, self.model = provider, model
        self.name = f"{provider}:{model}" if model else None
        named, served = (model or "").lower(), provider_of(provider) + host
        self._is_deepseek = "deepseek" in served or named.startswith("deepseek-")
        is_kimi = "kimi" in named + host or "moonshot" in host
        self.wants_reasoning_back = self._is_deepseek or (
            is_kimi and not _OWN_REASONING_FIELDS.search(served)
        )
        self._marks_cache = "openrouter" in served and "claude" in named
        self._is_openai = provider_of(provider) == "azure" or (
            provider_of(provider) == "openai"
            and bool(is_openais(host) or re.match(_REASONING_MODEL, named))
        )

    def messages(self, blocks: Sequence[Block], options: Options) -> list[Piece]:
        usually = _with_reasoning if self.wants_reasoning_back and options.tools else chat_messages
        changed: dict[int, list[dict[str, Any]]] = {}
        for n in reversed(range(len(blocks))):
            if (block := blocks[n]).role == "user":
                break
            if messages := self._with_signatures(block, usually(block), options):
                changed[n] = messages
        for n in cache_marked(blocks) if self._marks_cache else ():
            _mark(changed.setdefault(n, usually(blocks[n]))[-1])
        pieces = [block.piece(usually) for block in blocks]
        for n, messages in changed.items():
            pieces[n] = for_this_request(messages, [blocks[n]], usually)
        return pieces

    def frame(self, system: Text, options: Options, messages: Items) -> Piece:
        system = with_schema(system, options)
        opening = [system_message(system)] if system else []
        if opening and self._marks_cache:
            _mark(opening[0])
        body: dict[str, Any] = {"model": self.model, "messages": [*opening, messages]}
        if options.tools:
            body["tools"] = shared(options.tools)
            body["tool_choice"] = None if options.allow_calls else "none"
        if options.schema and not options.tools:
            schema = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": options.schema},
            }
            body["response_format"] = shared(
                {"type": "json_object"} if self._is_deepseek else schema
            )
        if options.stream:
            body.update(stream=True, stream_options={"include_usage": True})
        params = options.params
        if self._is_openai and "max_tokens" in params:
            params = {"max_completion_tokens": params["max_tokens"], **params, "max_tokens": None}
        return with_params(body, params)

    def _with_signatures(
        self, block: Block, messages: list[dict[str, Any]], options: Options
    ) -> list[dict[str, Any]] | None:
        """A step of the running turn, with what its own model attached to it, if anything."""
        if not block.is_by(self.name):
            return None
        content, calls = block.body()
        message, changed = messages[0], False
        for item in content:
            if isinstance(item, Attached) and isinstance(part := item.part, Opaque):
                bound = part.name == "reasoning_details" and item.seq not in options.signed
                if part.provider == self.provider and not bound:
                    message[part.name], changed = RawJson(item.cite("data")), True
        for call, rendered in zip(calls, message.get("tool_calls", ()), strict=True):
            if call.extra:
                rendered["extra_content"], changed = RawJson(call.extra), True
        return messages if changed else None


def is_openais(host: str) -> bool:
    """Its own address, or a region's."""
    return f".{host.removesuffix(':443')}".endswith(".api.openai.com")


def _mark(message: dict[str, Any]) -> None:
    """Claude caches only up to a mark, which OpenRouter takes on a part of a message."""
    if isinstance(text := message["content"], Text) and text:
        message["content"] = [{"type": "text", "text": text, "cache_control": CACHE_MARK}]


def _with_reasoning(block: Block) -> list[dict[str, Any]]:
    """DeepSeek and Kimi refuse a request with tools unless every assistant turn has this field."""
    messages = chat_messages(block)
    if block.role == "assistant":
        thoughts = [
            item.cite("text")
            for item in block.body()[0]
            if isinstance(item, Attached)
            and isinstance(item.part, Reasoning)
            and item.part.provider == "deepseek"
        ]
        messages[0]["reasoning_content"] = Text.join("\n\n", thoughts)
    return messages
