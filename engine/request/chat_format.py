"""Blocks as OpenAI-style messages: the shape that callers get, and most providers take."""

from typing import Any, cast

from turnlog.engine.model.media import PDF, Attachment, data_start, is_image, is_link, media_type
from turnlog.engine.model.parts import FilePart, ImagePart
from turnlog.engine.request.blocks import AnsweredCall, Attached, Block
from turnlog.engine.request.text import Text

CANNOT_TAKE = Text("(An attachment is left out here, because you cannot take its kind.)")
_AUDIO_FORMATS = {"audio/mpeg": "mp3"}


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
    assert isinstance(part, ImagePart | FilePart)
    if part.url and is_image(part):
        detail = {"detail": part.detail} if isinstance(part, ImagePart) and part.detail else {}
        return {"type": "image_url", "image_url": {"url": url_of(item), **detail}}
    if is_link(part):  # this format fetches only images
        return {"type": "text", "text": Text("(An attached file: ", item.cite("url"), ")")}
    if part.url and (kind := media_type(part)).startswith("audio/"):
        format = _AUDIO_FORMATS.get(kind, kind.removeprefix("audio/"))
        return {"type": "input_audio", "input_audio": {"data": data_of(item), "format": format}}
    return {"type": "file", "file": file_fields(item)}


def data_of(item: Attached) -> Text:
    """The base64 alone."""
    return item.cite("url").slice(data_start(cast(Attachment, item.part)))


def url_of(item: Attached) -> Text:
    """Bare base64 is made a `data:` URL."""
    part = cast(Attachment, item.part)
    if is_link(part) or data_start(part) or not (kind := media_type(part)):
        return item.cite("url")
    return Text(f"data:{kind};base64,", item.cite("url"))


def file_fields(item: Attached) -> dict[str, Any]:
    """OpenAI refuses a file's data without a name, and an id with one."""
    part = cast(FilePart, item.part)
    if not part.url:
        return {"file_id": item.cite("file_id")}
    unnamed = "document.pdf" if media_type(part) == PDF else "document"
    return {"file_data": url_of(item), "filename": item.cite("name") or unnamed}
