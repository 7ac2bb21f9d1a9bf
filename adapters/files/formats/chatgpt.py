"""ChatGPT's export: each conversation is a `mapping` of nodes that name their parents."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.files.formats.chatgpt_markers import as_seen, sources
from turnlog.adapters.files.formats.transcript import (
    Findings,
    Tree,
    read_id,
    read_time,
    read_title,
    stamped,
)
from turnlog.adapters.files.formats.tree import Link, grow
from turnlog.adapters.wire.values import MISSHAPEN, explained, kept
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import Part, Reasoning, TextPart, ToolCall, text_of

NAME = "chatgpt"
_INSTRUCTIONS = ("user_editable_context", "model_editable_context")
_THINKING = ("thoughts", "reasoning_recap")
_TEXTS = ("text", "result", "content", "user_profile", "user_instructions", "model_set_context")


def recognizes(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("mapping"), dict)


def read(record: Mapping[str, Any], findings: Findings) -> Tree:
    mapping = record["mapping"]
    parents = {child: id for id, node in mapping.items() for child in node.get("children") or ()}
    links: dict[str, Link] = {}
    for id, node in mapping.items():
        try:
            messages = _messages(node["message"]) if node.get("message") else []
        except MISSHAPEN as error:
            raise explained(error, f"message {id:.60}") from None
        if node.get("message") and not messages:
            findings.passed_over["empty hidden messages"] += 1
        links[id] = Link(node.get("parent") or parents.get(id), messages)
    tree = Tree(
        source=NAME,
        id=read_id(record.get("conversation_id") or record.get("id")),
        title=read_title(record.get("title")),
        created=read_time(record.get("create_time")),
    )
    return grow(tree, links, record.get("current_node"))


def _messages(message: Mapping[str, Any]) -> list[NewMessage]:
    author, content = message["author"], message.get("content") or {}
    metadata = message.get("metadata") or {}
    role = "system" if content.get("content_type") in _INSTRUCTIONS else author["role"]
    parts = _parts(content) + [kept("attachment", a) for a in metadata.get("attachments") or ()]
    if not parts and (role == "system" or metadata.get("is_visually_hidden_from_conversation")):
        return []
    if role != "user":
        parts = [
            _without_markers(part, metadata if role == "assistant" else None) for part in parts
        ]
    if role == "assistant" and (recipient := message.get("recipient") or "all") != "all":
        call = ToolCall(name=recipient, arguments=text_of(tuple(parts)))
        parts = [*(part for part in parts if not isinstance(part, TextPart)), call]
    name = author.get("name") if role == "tool" else None
    citations = sources(metadata) if role == "assistant" else None
    new = read_message({"role": role, "content": parts, "name": name, "citations": citations})
    return stamped([new], message.get("create_time") or None, metadata.get("model_slug"))


def _without_markers(part: Part, metadata: Mapping[str, Any] | None) -> Part:
    if isinstance(part, TextPart | Reasoning):
        return type(part)(text=as_seen(part.text, metadata))
    return part


def _parts(content: Mapping[str, Any]) -> list[Part]:
    kind = content.get("content_type") or "text"
    given = [*(content.get("parts") or ()), *(content.get(field) for field in _TEXTS)]
    for thought in content.get("thoughts") or ():
        given.append(thought.get("content") or thought.get("summary"))
    parts = [_part(item, kind in _THINKING) for item in given if item]
    is_known = "parts" in content or kind in _THINKING or any(f in content for f in _TEXTS)
    return parts if is_known or not content else [kept(kind, content)]


def _part(given: Any, is_thought: bool) -> Part:
    if isinstance(given, str):
        return Reasoning(text=given) if is_thought else TextPart(text=given)
    if given.get("text"):  # such as the transcription of something spoken
        return TextPart(text=given["text"])
    # A picture or recording is only a pointer into ChatGPT, which no provider could follow.
    return kept(given.get("content_type"), given)
