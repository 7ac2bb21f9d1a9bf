"""Markdown, for reading. What anyone wrote is fenced, so it cannot pass for a heading or HTML."""

import re
from collections.abc import Iterator

from turnlog.adapters.files.formats.exported import Exported
from turnlog.adapters.files.formats.printable import text_bytes
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import (
    FilePart,
    ImagePart,
    Part,
    Reasoning,
    TextPart,
    ToolCall,
    ToolResult,
)

_MARKUP = re.compile(r"[\\`*_\[\]<>&#~|$]")
_BACKTICKS = re.compile(r"`{3,}")


def write(exported: Exported) -> Iterator[bytes]:
    yield text_bytes(f"# {_inline(exported.title)}\n\nConversation {_inline(exported.id)}\n\n")
    for message in exported.entries():
        if isinstance(message, str):
            yield text_bytes(f"## System prompt\n\n{_fenced(message)}\n\n")
            continue
        body = ["Erased."] if message.erased else [_part(part) for part in message.parts]
        body += [f"Source: {_inline(f'{c.title} {c.id}')}" for c in message.citations]
        yield text_bytes("\n\n".join([_heading(message), *body, ""]))


def _heading(message: MessageAdded) -> str:
    speaker = f" ({_inline(message.speaker)})" if message.speaker else ""
    status = "" if message.status == "completed" else f", {message.status}"
    return f"## {message.role.title()}{speaker}, {message.time:%Y-%m-%d %H:%M} UTC{status}"


def _part(part: Part) -> str:
    match part:
        case TextPart():
            return _fenced(part.text)
        case Reasoning():
            return f"Reasoning:\n\n{_fenced(part.text)}"
        case ToolCall():
            return f"Call to {_inline(part.name)}:\n\n{_fenced(part.arguments)}"
        case ToolResult():
            outcome = "" if part.outcome == "ok" else f" ({part.outcome})"
            return f"Result{outcome}:\n\n{_fenced(part.text)}"
        case ImagePart():
            return f"Image: {_inline(_address(part.url))}"
        case FilePart():
            return f"File: {_inline(part.name or part.file_id or _address(part.url or ''))}"
    return f"Not shown: {_inline(part.name)}"


def _address(url: str) -> str:
    return url.partition(",")[0] if url.startswith("data:") else url


def _fenced(text: str) -> str:
    fence = max(_BACKTICKS.findall(text), key=len, default="``") + "`"
    return f"{fence}text\n{text}\n{fence}"


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
