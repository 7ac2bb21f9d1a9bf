"""OpenAI messages: Chat Completions, old and new, and the common items of the Responses API."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.formats.transcript import as_text, kept, read_label
from turnlog.engine.errors import InvalidInput
from turnlog.engine.messages import NewMessage, read_message
from turnlog.engine.parts import Reasoning

NAME = "openai"
_SAID = ("content", "tool_calls", "function_call", "refusal", "reasoning_content", "audio")
FIELDS = (*_SAID[:-1], "role", "name", "tool_call_id", "type", "call_id", "arguments", "output")
_ROLES = {"human": "user", "ai": "assistant", "bot": "assistant", "model": "assistant"}
_ITEMS = ("function_call", "function_call_output", "reasoning")


def recognizes(message: Mapping[str, Any]) -> bool:
    return "role" in message or message.get("type") in _ITEMS


def read(message: Mapping[str, Any]) -> list[NewMessage]:
    if "role" not in message:
        message = _from_item(message)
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
        if not _is_content(content):  # a tool's JSON, left unserialised
            given["content"] = as_text(content)
    elif isinstance(content, list):
        given["content"] = [_labelled(part) for part in content]
    elif type(content) in (int, float):
        given["content"] = as_text(content)
    if given["role"] != "assistant" and (given.get("tool_calls") or given.get("function_call")):
        raise InvalidInput("a tool call belongs in a message with the role assistant")
    return [read_message(given)]


def _labelled(part: Any) -> Any:
    return {**part, "type": read_label(part["type"])} if isinstance(part, dict) else part


def _is_content(content: Any) -> bool:
    if isinstance(content, list):
        return bool(content) and all(isinstance(part, dict) and "type" in part for part in content)
    return content is None or isinstance(content, str)


def _from_item(item: Mapping[str, Any]) -> dict[str, Any]:
    if item["type"] == "function_call":
        return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), "function": item}]}
    if item["type"] == "function_call_output":
        return {"role": "tool", "tool_call_id": item.get("call_id"), "content": item["output"]}
    summary = "\n\n".join(part["text"] for part in item.get("summary") or ())
    return {"role": "assistant", "content": [Reasoning(text=summary), kept("reasoning", item)]}
