"""The Agents SDK's items as messages that people can read, and back again exactly.

A message's `data` holds its item's JSON, cut where the message's own text belongs in it. So the
text is stored once, and whatever else the item has survives, known to us or not.

A recording client may have seen an item first, in a model call. Then the item is kept as an
annotation of that message, so that the history has it once.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple

from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.values import MISSHAPEN
from turnlog.batch import Batch
from turnlog.conversation import Conversation
from turnlog.engine.align.keys import match_key
from turnlog.engine.model.errors import InvalidInput, LimitExceeded
from turnlog.engine.model.events import MessageAdded, MessageAnnotated
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.messages import NewMessage, read_message
from turnlog.engine.model.parts import (
    Content,
    FilePart,
    ImagePart,
    Opaque,
    Reasoning,
    TextPart,
    ToolCall,
    ToolResult,
)

_FRAME, _FRAMES = "agents_item", "agents_items"
_EVENTS_A_READ = 64
_MOST_UNCLAIMED = 256


class Remembered(NamedTuple):
    """A message, with the `frames` of the items that it was annotated with."""

    message: MessageAdded
    frames: Sequence[list[str]] = ()

    @property
    def items(self) -> list[Any]:
        """One that did not come from an item, such as an imported one, may make several.

        What a recording client saw, and the agent never added, is no part of its memory.
        """
        message = self.message
        if not message.usable:
            return []
        if message.observed:
            return [_filled(frame, message) for frame in self.frames]
        if isinstance(message.data, dict) and _FRAME in message.data:
            return [_filled(message.data[_FRAME], message)]
        return _plain_items(message)


def remembered(chat: Conversation) -> Iterator[Remembered]:
    """Since the last clear, newest first, lazily."""
    frames: dict[int, Any] = {}
    read_from = None
    for message in chat.newest():
        if message.observed and (read_from is None or message.seq < read_from):
            start = max(message.seq - _EVENTS_A_READ, 0)
            frames = _annotations(chat, start, read_from) | frames
            read_from = start
        data = frames.get(message.seq)
        yield Remembered(message, data.get(_FRAMES, ()) if isinstance(data, dict) else ())


def _annotations(chat: Conversation, after: int, through: int | None) -> dict[int, Any]:
    """The newest of each message, among the events between two seqs."""
    found = {}
    for event in chat.events(after, of=[MessageAnnotated]):
        if through is not None and event.seq > through:
            break
        assert isinstance(event, MessageAnnotated)
        found[event.message] = event.data
    return found


def add_items(batch: Batch, items: Sequence[Any], newest: Iterable[Remembered]) -> None:
    """Raises `InvalidInput` for what is not a JSON object."""
    unclaimed = takewhile(lambda found: found.message.observed and not found.frames, newest)
    seen = [found.message for found in islice(unclaimed, _MOST_UNCLAIMED)][::-1]
    claimed: dict[int, list[list[str]]] = {}
    for item in items:
        whole, message = _spelled(item), _readable(item)
        n = next((n for n, found in enumerate(seen) if _holds(found, message)), None)
        if n is not None:
            claimed.setdefault(seen[n].seq, []).append(_frame(whole, seen[n].content))
            del seen[: n + (message.role != "assistant")]  # a reply may have more items to come
            continue
        seen.clear()  # or a later item would come back before this one
        plain = {"content": message.content, "role": message.role}
        is_plain = message.content and list(item.items()) == list(plain.items())
        data = None if is_plain else {_FRAME: _frame(whole, message.content)}
        batch.add(message.role, message.content, data=data)
    for seq, frames in claimed.items():
        batch.annotate(seq, {_FRAMES: frames})


def take_last_item(batch: Batch, last: Remembered) -> None:
    """Of a message that makes several items, the others stay."""
    message = last.message
    if len(last.items) == 1:
        batch.retract(message.seq)
    elif last.frames:
        batch.annotate(message.seq, {_FRAMES: last.frames[:-1]})
    else:
        call = message.tool_calls[-1]
        batch.edit(message.seq, [part for part in message.parts if part is not call])


def _spelled(item: Any) -> str:
    if not isinstance(item, Mapping):
        raise InvalidInput(f"a session's item must be a mapping, not {type(item).__name__}")
    try:
        return json.dumps(item)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"a session's item must be JSON: {error}") from None


def _holds(message: MessageAdded, item: NewMessage) -> bool:
    """An item is all of a user's or a tool's message, but only a part of a reply."""
    whole, part = match_key([message]), match_key([item])
    if not (message.usable and message.status == "completed" and whole.role == part.role):
        return False
    if part.role != "assistant":
        return whole.ids == part.ids and (whole.text == part.text or part.role == "tool")
    return part.text in whole.text and set(part.ids) <= set(whole.ids)


def _frame(whole: str, content: Content) -> list[str]:
    return whole.split(json.dumps(_longest_text(content)))


def _filled(frame: Sequence[str], message: MessageAdded) -> Any:
    return json.loads(json.dumps(_longest_text(message.content)).join(frame))


def _plain_items(message: MessageAdded) -> list[Any]:
    if message.role == "tool":
        results = [part for part in message.parts if isinstance(part, ToolResult)]
        return [
            {"type": "function_call_output", "call_id": result.call_id, "output": result.text}
            for result in results
        ]
    said: list[Any] = [{"content": message.text, "role": message.role}] if message.text else []
    return said + [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
        for call in message.tool_calls
    ]


def _readable(item: Mapping[str, Any]) -> NewMessage:
    """What people should see of an item. Its frame keeps the rest."""
    kind = clean_text(str(item.get("type") or "message"))
    said = {"role": item.get("role"), "content": item.get("content")}
    try:
        message = read_message(said if kind == "message" else items.as_message(item))
    except LimitExceeded:
        raise
    except MISSHAPEN:  # a shape that we do not know loses nothing but its display
        return NewMessage.of("assistant", (Opaque(provider="agents", name=kind, data="{}"),))
    return NewMessage.of("assistant", message.content[:1]) if kind == "reasoning" else message


def _longest_text(content: Content) -> str:
    """Stored frames depend on this choice, so it must never change."""
    texts = [content] if isinstance(content, str) else []
    for part in () if isinstance(content, str) else content:
        if isinstance(part, TextPart | ToolResult | Reasoning):
            texts.append(part.text)
        elif isinstance(part, ToolCall):
            texts.append(part.arguments)
        elif isinstance(part, ImagePart | FilePart):
            texts.append(part.url or "")
    return max(texts, key=len, default="")
