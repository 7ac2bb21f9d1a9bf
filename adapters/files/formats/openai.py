"""OpenAI messages: Chat Completions, old and new, and the common items of the Responses API."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.values import as_result, as_text, read_label
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.messages import NewMessage, read_message

NAME = "openai"
_SAID = ("content", "tool_calls", "function_call", "refusal", "reasoning_content", "audio")
FIELDS = (*_SAID[:-1], "role", "name", "tool_call_id", "type", "call_id", "arguments", "output")
_ROLES = {"human": "user", "ai": "assistant", "bot": "assistant", "model": "assistant"}


def recognizes(message: Mapping[str, Any]) -> bool:
    return "role" in message or items.is_item(message)


def read(message: Mapping[str, Any]) -> list[NewMessage]:
    if "role" not in message:
        message = items.as_message(message)
    role, content = read_label(message["role"]), message.get("content")
    if len(message) == 2 and type(content) is str:
        return [read_message({"role": _ROLES.get(role, role), "content": content})]
    if not any(field in message for field in _SAID):
        raise InvalidInput("'content' is missing")
    given = {field: message[field] for field in FIELDS if field in message}
    given["role"] = _ROLES.get(role, role)
    if role in ("tool", "function"):
        call_id = message.get("tool_call_id") or (message.get("tool_call_ids") or [""])[0]
        given["tool_call_id"] = str(call_id)
        given["content"] = as_result(content)
    elif isinstance(content, list):
        given["content"] = [_labelled(part) for part in content]
    elif type(content) in (int, float):
        given["content"] = as_text(content)
    if given["role"] != "assistant" and (given.get("tool_calls") or given.get("function_call")):
        raise InvalidInput("a tool call belongs in a message with the role assistant")
    return [read_message(given)]


def _labelled(part: Any) -> Any:
    return {**part, "type": read_label(part["type"])} if isinstance(part, dict) else part
