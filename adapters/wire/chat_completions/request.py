"""Writing a Chat Completions request, with the small differences between providers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from turnlog.adapters.wire.body import for_this_request, shared, with_params, with_schema
from turnlog.engine.model.parts import Opaque, Reasoning
from turnlog.engine.request.blocks import Attached, Block
from turnlog.engine.request.chat_format import chat_messages, system_message
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.ports import Options
from turnlog.engine.request.text import RawJson, Text

_REASONING_MODEL = r"o\d|gpt-(?:[5-9]|\d\d(?!-turbo))"


class ChatFormat:
    def __init__(self, provider: str, model: str | None, host: str = "") -> None:
        self.provider, self.model = provider, model
        self.name = f"{provider}:{model}" if model else None
        self.is_deepseek = "deepseek" in (provider + host) or (model or "").startswith("deepseek-")
        self._is_openai = provider == "openai" and (
            host == "api.openai.com" or bool(model and re.match(_REASONING_MODEL, model))
        )

    def messages(self, blocks: Sequence[Block], options: Options) -> list[Piece]:
        usually = _with_reasoning if self.is_deepseek and options.tools else chat_messages
        pieces = [block.piece(usually) for block in blocks]
        for n in reversed(range(len(blocks))):
            if (block := blocks[n]).role == "user":
                break
            if messages := self._with_signatures(block, usually(block), options):
                pieces[n] = for_this_request(messages, [block], usually)
        return pieces

    def frame(self, system: Text, options: Options, messages: Items) -> Piece:
        system = with_schema(system, options)
        opening = [system_message(system)] if system else []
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
                {"type": "json_object"} if self.is_deepseek else schema
            )
        if options.stream:
            body.update(stream=True, stream_options={"include_usage": True})
        params = (
            {"max_tokens": options.max_output, **options.params}
            if options.max_output
            else options.params
        )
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


def _with_reasoning(block: Block) -> list[dict[str, Any]]:
    """DeepSeek refuses a request with tools unless every assistant turn has this field."""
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
