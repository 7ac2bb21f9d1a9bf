"""Claude.ai's export. Newer ones name each message's parent; older ones only have times."""

from collections.abc import Mapping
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
from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.adapters.wire.values import MISSHAPEN, explained, read_label
from turnlog.engine.model.messages import NewMessage

NAME = "claude-ai"
_PARENT = "parent_message_uuid"


def recognizes(record: Mapping[str, Any]) -> bool:
    return "chat_messages" in record


def read(record: Mapping[str, Any], findings: Findings) -> Tree:
    messages = _in_order(record["chat_messages"] or [])
    has_parents = any(message.get(_PARENT) for message in messages)
    links: dict[str, Link] = {}
    previous = None
    for n, message in enumerate(messages, 1):
        id = message.get("uuid") or str(n)
        id = f"{id} {n}" if id in links else id
        try:
            parent = message.get(_PARENT, previous) if has_parents else previous
            links[id] = Link(parent, _messages(message))
        except MISSHAPEN as error:
            raise explained(error, f"message {id!s:.60}") from None
        previous = id
    tree = Tree(
        source=NAME,
        id=read_id(record.get("uuid")),
        title=read_title(record.get("name")),
        created=read_time(record.get("created_at")),
    )
    return grow(tree, links, record.get("current_leaf_message_uuid") if has_parents else previous)


def _in_order(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The file's order is not to be trusted, and a question and its reply may share a time."""
    if not all(message.get("created_at") for message in messages):
        return messages
    ordered = sorted(messages, key=lambda message: read_time(message["created_at"]) or 0)
    for n in range(len(ordered) - 1):
        first, second = ordered[n : n + 2]
        users_turn = n == 0 or not _is_users(ordered[n - 1])
        is_tie = first["created_at"] == second["created_at"]
        if is_tie and _is_users(second) == users_turn != _is_users(first):
            ordered[n : n + 2] = second, first
    return ordered


def _is_users(message: Mapping[str, Any]) -> bool:
    return read_label(message.get("sender")) in ("human", "user")


def _messages(message: Mapping[str, Any]) -> list[NewMessage]:
    content = message.get("content") or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = [block for block in blocks if block["type"] != "text" or block.get("text")]
    if not blocks and message.get("text"):  # beside blocks, `text` only repeats them
        blocks = [message["text"]]
    for attachment in message.get("attachments") or ():
        name, text = attachment.get("file_name") or "pasted", attachment.get("extracted_content")
        blocks.append(f"[Attachment: {name}]\n{text}" if text else {**attachment, "type": "file"})
    # The export has a file's name and not its bytes.
    blocks += [{**file, "type": "file"} for file in message.get("files") or ()]
    role = "user" if _is_users(message) else message["sender"]
    return stamped(anthropic.read({"role": role, "content": blocks}), message.get("created_at"))
