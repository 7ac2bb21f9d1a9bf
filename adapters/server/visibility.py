"""What each caller sees. The operator sees everything, and a user only what is listed here.

Notes, reasoning, tools' arguments and results, and summaries can all repeat a system prompt or
the operator's own data, so a user gets none of them.
"""

from typing import Any

from turnlog import FilePart, Hit, ImagePart, MessageAdded, TextPart, ToolCall, ToolResult
from turnlog.adapters.server.markdown import markdown_tree
from turnlog.adapters.server.tokens import Caller
from turnlog.adapters.shapes import message_shape
from turnlog.engine.model.events import HistorySummarized

_USER_ROLES = ("user", "assistant")
_USER_FIELDS = frozenset(
    {"seq", "role", "text", "status", "time", "erased", "tokens", "turn", "reason", "speaker"}
    | {"quotes", "replaces", "citations", "data", "redirect", "suggestions"}
)


def is_role_shown(role: str, caller: Caller) -> bool:
    return caller.is_operator or role in _USER_ROLES


def is_shown(message: MessageAdded, caller: Caller) -> bool:
    return is_role_shown(message.role, caller)


def message_for(caller: Caller, message: MessageAdded, markdown: bool = False) -> dict[str, Any]:
    shape = message_shape(message) if caller.is_operator else _message_for_user(message)
    if markdown and message.role == "assistant":
        shape["markdown"] = markdown_tree(shape["text"])
    return shape


def _message_for_user(message: MessageAdded) -> dict[str, Any]:
    shape = {name: value for name, value in message_shape(message).items() if name in _USER_FIELDS}
    if message.status == "rejected" and message.role == "user":  # a rejected reply is the refusal
        return {**shape, "text": ""}
    if message.error:
        shape["error"] = "the reply could not be finished"
    if not isinstance(message.content, str):
        shape["parts"] = [
            _call_for_user(part) if isinstance(part, ToolCall) else part
            for part in message.content
            if isinstance(part, TextPart | ImagePart | FilePart | ToolCall)
        ]
    return shape


def call_for(caller: Caller, call: ToolCall) -> dict[str, Any]:
    return call.model_dump(exclude={"extra"}) if caller.is_operator else _call_for_user(call)


def _call_for_user(call: ToolCall) -> dict[str, Any]:
    return call.model_dump(include={"type", "id", "name"})


def result_for(caller: Caller, result: ToolResult) -> dict[str, Any]:
    return result.model_dump(exclude=None if caller.is_operator else {"text"})


def summary_for(caller: Caller, summary: HistorySummarized) -> dict[str, Any]:
    names = ["seq", "time", "covers", "through"]
    if caller.is_operator:
        names += ["text", "model", "erased"]
    return {name: getattr(summary, name) for name in names}


def is_hit_shown(hit: Hit, caller: Caller) -> bool:
    """A call's arguments are the operator's, as its result is."""
    is_said = hit.place == "text" and is_role_shown(hit.role, caller)
    return caller.is_operator or is_said or hit.place == "title"
