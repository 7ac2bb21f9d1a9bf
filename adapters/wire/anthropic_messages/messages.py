"""Reading messages. Claude.ai and Claude Code write their content in the same blocks."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from turnlog.adapters.wire.values import as_text, kept, read_label
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import (
    FilePart,
    ImagePart,
    Part,
    Reasoning,
    TextPart,
    ToolCall,
    ToolResult,
)

NAME = "anthropic"
FIELDS = ("role", "content", "type")
_ONLY_THEIRS = ("tool_use", "tool_result", "thinking")


def recognizes(message: Mapping[str, Any]) -> bool:
    """A message of plain text is OpenAI's just as much, and reads the same."""
    content = message.get("content")
    return "role" in message and isinstance(content, list) and any(map(is_theirs, content))


def is_theirs(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    kind = read_label(block.get("type"))
    has_source = kind in ("image", "document", "search_result") and "source" in block
    return kind.endswith(_ONLY_THEIRS) or has_source or (kind == "text" and "citations" in block)


def read(message: Mapping[str, Any]) -> list[NewMessage]:
    """Each tool result becomes a message of its own, with the role `tool`."""
    role, content = read_label(message["role"]), message["content"]
    if not (isinstance(content, list) and content):
        return [read_message({"role": role, "content": content})]
    messages: list[NewMessage] = []
    for are_results, blocks in groupby(content, _is_result):
        if are_results:
            messages += [read_message({"role": "tool", "content": _result(b)}) for b in blocks]
        else:
            group = list(blocks)
            parts = [part(block) for block in group]
            is_split = any(isinstance(block, dict) and "citations" in block for block in group)
            parts = whole_texts(parts) if is_split else parts
            messages.append(read_message({"role": role, "content": parts}))
    return messages


def whole_texts(parts: Iterable[Part]) -> list[Part]:
    """Citations split a text into blocks, often in the middle of a sentence."""
    joined: list[Part] = []
    for found in parts:
        if isinstance(found, TextPart) and joined and isinstance(last := joined[-1], TextPart):
            joined[-1] = TextPart(text=last.text + found.text)
        elif not isinstance(found, TextPart) or found.text:
            joined.append(found)
    return joined


def part(block: Any) -> Part:
    if isinstance(block, str):
        return TextPart(text=block)
    match kind := read_label(block["type"]):
        case "text":
            return TextPart(text=block["text"] or "")
        case "thinking":
            signature = block.get("signature") or None  # without one, Anthropic refuses it
            text = block.get("thinking") or ""
            return Reasoning(text=text, provider=signature and NAME, signature=signature)
        case "tool_use":
            arguments = as_text(block.get("input") or {})
            return ToolCall(id=block.get("id") or "", name=block["name"], arguments=arguments)
        case "search_result":
            found = [inner["text"] for inner in block["content"]]
            return TextPart(text="\n".join([f"{block['title']} ({block['source']})", *found]))
        case "image" | "document" if isinstance(block.get("source"), dict):
            return _media(kind, block)
    return kept(kind, block, NAME if kind.endswith(_ONLY_THEIRS) else "unknown")


def _media(kind: str, block: Mapping[str, Any]) -> Part:
    source = block["source"]
    match source.get("type"):
        case "base64":
            url = f"data:{source['media_type']};base64,{source['data']}"
        case "url":
            url = source["url"]
        case "text":
            return TextPart(text=source["data"])
        case "file":
            return FilePart(file_id=source["file_id"], name=block.get("title"))
        case _:
            return kept(kind, block)
    if kind == "image":
        return ImagePart(url=url)
    return FilePart(url=url, name=block.get("title"))


def _is_result(block: Any) -> bool:
    return isinstance(block, dict) and read_label(block.get("type")) == "tool_result"


def _result(block: Mapping[str, Any]) -> list[Part]:
    content = block.get("content") or []
    parts = [part(inner) for inner in (content if type(content) is list else [as_text(content)])]
    result = ToolResult(
        call_id=block.get("tool_use_id") or "",
        name=block.get("name"),
        text="\n".join(inner.text for inner in parts if isinstance(inner, TextPart)),
        outcome="error" if block.get("is_error") else "ok",
    )
    return [result, *(inner for inner in parts if not isinstance(inner, TextPart))]
