"""Writing a Responses request. It holds the whole context, and asks that nothing be stored."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from turnlog.adapters.wire.body import for_this_request, is_signed, shared, with_params, with_schema
from turnlog.adapters.wire.responses.items import NAME
from turnlog.adapters.wire.responses.params import flattened, from_chat_params
from turnlog.engine.model.media import Attachment, is_image, is_link, media_type
from turnlog.engine.model.parts import ImagePart, Opaque
from turnlog.engine.request.blocks import AnsweredCall, Attached, Block, Item
from turnlog.engine.request.chat_format import CANNOT_TAKE, file_fields, url_of
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.ports import Options
from turnlog.engine.request.text import RawJson, Text

_DOES_NOT_REASON = re.compile(r"gpt-[34]|chatgpt-")


class ResponsesFormat:
    def __init__(self, provider: str, model: str) -> None:
        self.provider, self.model = provider, model
        self.name: str | None = f"{provider}:{model}"

    def frame(self, system: Text, options: Options, messages: Items) -> Piece:
        body: dict[str, Any] = {"model": self.model, "store": False}
        if options.tools:
            body["tools"] = shared([_tool(tool) for tool in options.tools])
            body["tool_choice"] = None if options.allow_calls else "none"
            if not _DOES_NOT_REASON.match(self.model):  # those refuse to be asked
                body["include"] = ["reasoning.encrypted_content"]
        body["instructions"] = with_schema(system, options) or None
        body["input"] = [messages]
        body["stream"] = options.stream or None
        params = options.params
        if options.schema and not options.tools:
            schema = {"name": "reply", "schema": options.schema}
            params = {"response_format": {"type": "json_schema", "json_schema": schema}, **params}
        return with_params(body, from_chat_params(params))

    def messages(self, blocks: Sequence[Block], options: Options) -> list[Piece]:
        return [
            for_this_request(_items(block, reasoning=True), [block], _items)
            if options.signed and is_signed(block, options, self.name)
            else block.piece(_items)
            for block in blocks
        ]


def _items(block: Block, reasoning: bool = False) -> list[Any]:
    content, calls = block.body()
    if block.role == "user":
        return [_message("user", _user_content(content))]
    written = block.as_written() if reasoning else [*content, *calls]
    results = [
        {"type": "function_call_output", "call_id": call.id, "output": call.result}
        for call in calls
    ]
    return [*_output_items(written, reasoning), *results]


def _output_items(written: Sequence[Item | AnsweredCall], reasoning: bool) -> Iterator[Any]:
    """A message or a call goes back without its `id`, which the provider would try to look up."""
    phase: dict[str, RawJson] = {}
    for item in written:
        if isinstance(item, AnsweredCall):
            call = {"call_id": item.id, "name": item.name, "arguments": item.arguments}
            yield {"type": "function_call", **call}
        elif isinstance(item, Text):
            yield _message("assistant", item) | phase
            phase = {}
        elif isinstance(item.part, Opaque) and item.part.provider == NAME:
            if item.part.name == "phase":
                phase = {"phase": RawJson(item.cite("data"))}
            elif reasoning:
                yield RawJson(item.cite("data"))


def _message(role: str, content: Any) -> dict[str, Any]:
    return {"role": role, "type": "message", "content": content}


def _user_content(content: Sequence[Item]) -> Any:
    sent = [item for item in content if isinstance(item, Text) or isinstance(item.part, Attachment)]
    texts = [item for item in sent if isinstance(item, Text)]
    return Text.join("\n\n", texts) if len(texts) == len(sent) else [_part(item) for item in sent]


def _part(item: Item) -> dict[str, Any]:
    if not isinstance(item, Attached):
        return {"type": "input_text", "text": item}
    part = item.part
    assert isinstance(part, Attachment)
    if is_image(part):
        source = {"image_url": url_of(item)} if part.url else {"file_id": item.cite("file_id")}
        detail = part.detail if isinstance(part, ImagePart) else None
        return {"type": "input_image", **source, "detail": detail or "auto"}
    if media_type(part).startswith(("audio/", "video/")):
        return _part(CANNOT_TAKE)
    source = {"file_url": item.cite("url")} if is_link(part) else file_fields(item)
    return {"type": "input_file", **source}


def _tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """Unlike Chat Completions, this format makes a function strict unless it is told not to."""
    if "function" not in tool:  # already in this format
        return tool
    return {"type": "function", "strict": False, "parameters": None, **flattened(tool)}
