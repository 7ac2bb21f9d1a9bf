"""Open WebUI's export. A reply's thinking and tool calls are `<details>` blocks in its text."""

import html
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from turnlog.adapters.files.formats.transcript import (
    Findings,
    Tree,
    read_id,
    read_time,
    read_title,
    stamped,
)
from turnlog.adapters.files.formats.tree import Link, grow
from turnlog.adapters.wire.values import MISSHAPEN, as_text, explained, kept, read_label
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import FilePart, ImagePart, Part, Reasoning, TextPart

NAME = "open-webui"
_BLOCK_START = re.compile(r'<details type="(reasoning|tool_calls)"([^>]*)>')
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')
_QUOTE_MARK = re.compile(r"(?m)^> ?")


def recognizes(record: Mapping[str, Any]) -> bool:
    chat = record.get("chat", record)
    history = chat.get("history") if isinstance(chat, dict) else None
    return isinstance(history, dict) and isinstance(history.get("messages"), dict)


def read(record: Mapping[str, Any], findings: Findings) -> Tree:
    chat = record.get("chat", record)
    links: dict[str, Link] = {}
    for id, message in chat["history"]["messages"].items():
        if "role" not in message:
            findings.passed_over["messages with no role"] += 1
            continue
        try:
            messages = stamped(_messages(message), message.get("timestamp"), message.get("model"))
        except MISSHAPEN as error:
            raise explained(error, f"message {id:.60}") from None
        links[id] = Link(message.get("parentId"), messages)
    tree = Tree(
        source=NAME,
        id=read_id(record.get("id") or chat.get("id")),
        title=read_title(record.get("title") or chat.get("title")),
        created=read_time(record.get("created_at") or chat.get("timestamp")),
        system=clean_text((chat.get("params") or {}).get("system") or chat.get("system") or ""),
    )
    return grow(tree, links, chat["history"].get("currentId"))


def _messages(message: Mapping[str, Any]) -> list[NewMessage]:
    role, text = read_label(message["role"]), message.get("content") or ""
    files = [_file(file) for file in message.get("files") or ()]
    if role != "assistant" or not isinstance(text, str):
        return [read_message({"role": role, "content": [text, *files] if files else text})]
    *steps, last = _steps(text)
    citations = [
        _source(found) for found in message.get("sources") or message.get("citations") or ()
    ]
    reply = read_message(
        {"role": role, "content": [*last["content"], *files], "citations": citations}
    )
    if error := message.get("error"):
        said = error.get("content", error) if isinstance(error, dict) else error
        reply.extra |= {"status": "failed", "error": clean_text(as_text(said))}
    return [*map(read_message, steps), reply]


def _steps(text: str) -> list[dict[str, Any]]:
    """Each call ends one message of the assistant's, and its result follows."""
    steps: list[dict[str, Any]] = []
    parts: list[Part] = []
    at = 0
    while (start := _BLOCK_START.search(text, at)) and (
        end := text.find("</details>", start.end())
    ) > 0:
        parts += _said(text[at : start.start()])
        inside = html.unescape(text[start.end() : end].rpartition("</summary>")[2]).strip()
        at = end + len("</details>")
        if start[1] == "reasoning":
            parts.append(Reasoning(text=clean_text(_QUOTE_MARK.sub("", inside))))
            continue
        fields = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(start[2])}
        call = {"id": fields.get("id"), "name": fields.get("name", "")}
        call["arguments"] = _unquoted(fields.get("arguments", "{}"))
        steps.append({"role": "assistant", "content": parts, "tool_calls": [call]})
        result = _unquoted(fields.get("result", inside))
        steps.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        parts = []
    return [*steps, {"content": parts + _said(text[at:])}]


def _said(text: str) -> list[Part]:
    return [TextPart(text=clean_text(text.strip()))] if text.strip() else []


def _unquoted(value: str) -> str:
    """A text is written as JSON once more."""
    with suppress(ValueError):
        return json.loads(value) if value.startswith('"') else value
    return value


def _file(file: Mapping[str, Any]) -> Part:
    """The export has an image's bytes, but only points to a document."""
    url = file.get("url") or ""
    if url.startswith("data:image/"):
        return ImagePart(url=url)
    if text := ((file.get("file") or {}).get("data") or {}).get("content"):
        return FilePart(name=file.get("name"), text=clean_text(text))
    return kept("file", {name: file.get(name) for name in ("type", "id", "name", "url")})


def _source(found: Mapping[str, Any]) -> dict[str, str]:
    source, (about, *_) = found.get("source") or {}, found.get("metadata") or [{}]
    id = about.get("source") or source.get("url") or source.get("id") or source.get("name")
    title = about.get("title") or source.get("name")
    return {"id": clean_text(str(id or "")), "title": clean_text(str(title or ""))}
