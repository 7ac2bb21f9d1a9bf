"""Telling which wire format a request or a response is in, and reading it."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.adapters.wire.anthropic_messages.reply import AnthropicReader
from turnlog.adapters.wire.chat_completions.reply import ChatReader
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.responses.reply import ResponsesReader
from turnlog.adapters.wire.streamed import ReplyReader
from turnlog.adapters.wire.think_tags import without_think_tags
from turnlog.adapters.wire.values import MISSHAPEN, kept
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.request.ports import Completion, Element, ReadRequest

_TOOLS_AND_PROMPTS = {"tools": "tools", "system": "system", "instructions": "system"}


def read_response(response: Mapping[str, Any]) -> Completion | None:
    """None if it is not a whole response. Raises `ProviderError`."""
    reader: ReplyReader
    if response.get("object") == "response":
        reader = ResponsesReader("openai")
    elif "choices" in response:
        format = ChatFormat("openai", str(response.get("model")).rpartition("/")[2])
        reader = ChatReader("openai", format.wants_reasoning_back)
    elif response.get("type") == "message" and "usage" in response:
        reader = AnthropicReader()
    else:
        return None
    reader.take(dict(response))
    return without_think_tags(reader.completion(ended=True))


def read_sent(message: Mapping[str, Any]) -> list[NewMessage]:
    """One message of a request, in any format. Raises what `MISSHAPEN` lists."""
    if items.is_item(message):
        return [read_message(items.as_message(message))]
    return anthropic.read(message) if anthropic.recognizes(message) else [read_message(message)]


def read_request(body: Mapping[str, Any]) -> ReadRequest:
    history = "messages" if "messages" in body else "input"
    elements = [
        Element(
            role,
            body[name],
            [] if role == "tools" else _read({"role": role, "content": body[name]}),
        )
        for name, role in _TOOLS_AND_PROMPTS.items()
        if body.get(name)
    ]
    for sent in body.get(history) or ():
        messages = _read(sent)
        role = sent.get("role") if isinstance(sent, dict) else None
        elements.append(Element(str(role or messages[0].role), sent, messages))
    others = body.keys() - {history, *_TOOLS_AND_PROMPTS}
    return ReadRequest(elements, {name: body[name] for name in others})


def _read(sent: Any) -> list[NewMessage]:
    """A client of the gateway may have sent anything."""
    try:
        return read_sent(sent)
    except MISSHAPEN:
        return [NewMessage.of("user", (kept("unknown", sent),))]
