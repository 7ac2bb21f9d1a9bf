"""Blocks as OpenAI-style messages: the shape that callers get, and most providers take."""

from typing import Any

from turnlog.engine.model.parts import FilePart, ImagePart
from turnlog.engine.request.blocks import AnsweredCall, Attached, Block
from turnlog.engine.request.text import Text

_AUDIO = "data:audio/"


def system_message(text: str | Text) -> dict[str, Any]:
    return {"role": "system", "content": text}


def chat_messages(block: Block) -> list[dict[str, Any]]:
    content, calls = block.body()
    message: dict[str, Any] = {"role": block.role}
    # Only a user may send media in this format.
    if block.role == "user" and any(_is_media(item) for item in content):
        message["content"] = [
            {"type": "text", "text": item} if isinstance(item, Text) else _media(item)
            for item in content
            if isinstance(item, Text) or _is_media(item)
        ]
    else:
        text = Text.join("\n\n", [item for item in content if isinstance(item, Text)])
        message["content"] = text if text or not calls else None
    if not calls:
        return [message]
    message["tool_calls"] = [_call(call) for call in calls]
    results = [{"role": "tool", "tool_call_id": call.id, "content": call.result} for call in calls]
    return [message, *results]


def _call(call: AnsweredCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _is_media(item: Text | Attached) -> bool:
    return isinstance(item, Attached) and isinstance(item.part, ImagePart | FilePart)


def _media(item: Attached) -> dict[str, Any]:
    part = item.part
    if isinstance(part, ImagePart):
        detail = {"detail": part.detail} if part.detail else {}
        return {"type": "image_url", "image_url": {"url": item.cite("url"), **detail}}
    assert isinstance(part, FilePart)
    if part.url and part.url.startswith(_AUDIO):
        kind = part.url[len(_AUDIO) : part.url.find(";")]
        data = item.cite("url").slice(part.url.find(",") + 1)
        return {"type": "input_audio", "input_audio": {"data": data, "format": kind}}
    names = {"url": "file_data", "file_id": "file_id", "name": "filename"}
    file = {theirs: item.cite(ours) for ours, theirs in names.items() if getattr(part, ours)}
    return {"type": "file", "file": file}
