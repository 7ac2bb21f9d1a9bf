"""Telling which wire format a request or a response is in, and reading it."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.adapters.wire.anthropic_messages.reply import AnthropicReader
from turnlog.adapters.wire.anthropic_messages.sent import ANTHROPIC_MESSAGES
from turnlog.adapters.wire.chat_completions.reply import ChatReader
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.adapters.wire.chat_completions.sent import CHAT_COMPLETIONS
from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.responses.reply import ResponsesReader
from turnlog.adapters.wire.responses.sent import RESPONSES
from turnlog.adapters.wire.sent import Wire
from turnlog.adapters.wire.streamed import ReplyReader
from turnlog.adapters.wire.think_tags import without_think_tags
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.request.ports import Completion, Element, ReadRequest

WIRES = (CHAT_COMPLETIONS, RESPONSES, ANTHROPIC_MESSAGES)


def wire_at(path: str) -> Wire | None:
    """The format of the requests that are posted there, if they ask a model for a reply."""
    return next((wire for wire in WIRES if path.rstrip("/").endswith(wire.path)), None)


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
    wire = _wire_of(body)
    history = body.get(wire.history) or []
    elements = [Element("tools", body["tools"], [])] if body.get("tools") else []
    if wire.prompt and body.get(wire.prompt):
        elements.append(wire.prompt_element(body[wire.prompt]))
    elements += map(wire.element, history if isinstance(history, list) else [history])
    others = body.keys() - {wire.history, wire.prompt, "tools"}
    return ReadRequest(elements, {name: body[name] for name in others})


def _wire_of(body: Mapping[str, Any]) -> Wire:
    if "messages" not in body:
        return RESPONSES
    messages = (message for message in body["messages"] if isinstance(message, dict))
    is_anthropics = "system" in body or any(map(anthropic.recognizes, messages))
    return ANTHROPIC_MESSAGES if is_anthropics else CHAT_COMPLETIONS
