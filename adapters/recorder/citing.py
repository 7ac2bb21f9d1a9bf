"""Writing a client's message as citations of a recorded one, so that no recipe copies its text."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from turnlog.adapters.recorder.request import ClientRequest, is_plain, read
from turnlog.adapters.wire.body import shared
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import Content
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.text import Cite, Text

_STRUCTURE = ("role", "type")
_WORD = re.compile(r'[^\s{}\[\]:,"]+')


class Sources:
    """The strings of one event, by path. `missed` collects what could not be cited from them."""

    def __init__(self, seq: int, strings: dict[str, str]) -> None:
        self._seq, self._strings = seq, strings
        self.missed: list[str] = []

    @classmethod
    def of(cls, seq: int, content: Content, speaker: str | None, data: Any) -> "Sources":
        # A field at its default is not stored, and so cannot be cited.
        stored = (
            content
            if isinstance(content, str)
            else [part.model_dump(exclude_defaults=True) for part in content]
        )
        return cls(seq, dict(_strings({"content": stored, "speaker": speaker, "data": data})))

    def cite(self, value: Any) -> Any:
        """A JSON value, with citations in place of its strings."""
        if isinstance(value, str):
            return self._whole(value) or self._by_words(value)
        if isinstance(value, list):
            return [self.cite(item) for item in value]
        if isinstance(value, dict):
            return {
                name: item if name in _STRUCTURE and isinstance(item, str) else self.cite(item)
                for name, item in value.items()
            }
        return value

    def _whole(self, text: str) -> Text | None:
        for path, source in self._strings.items():
            if source == text:
                return Text.cite(self._seq, path, text)
        place = self._find(text)
        return Text(Cite(self._seq, place[0], text, place[1])) if place else None

    def _find(self, text: str) -> tuple[str, int] | None:
        for path, source in self._strings.items():
            if (start := source.find(text)) >= 0:
                return path, start
        return None

    def _by_words(self, text: str) -> Text:
        """In the longest stretches that follow a source. Spacing between them is literal."""
        stretches: list[tuple[str, int, int, int]] = []
        for word in _WORD.finditer(text):
            if stretches:
                path, shift, start, end = stretches[-1]
                if self._strings[path].startswith(text[end : word.end()], end + shift):
                    stretches[-1] = (path, shift, start, word.end())
                    continue
            if place := self._find(word[0]):
                stretches.append((place[0], place[1] - word.start(), *word.span()))
            elif text not in self.missed[-1:]:
                self.missed.append(text)
        spans: list[str | Cite] = []
        done = 0
        for path, shift, start, end in stretches:
            spans += (text[done:start], Cite(self._seq, path, text[start:end], start + shift))
            done = end
        return Text(*spans, text[done:])


def _strings(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path[1:], value
    elif isinstance(value, list | dict):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            if "." not in str(step):  # a path could not name it
                yield from _strings(item, f"{path}.{step}")


def citable(message: dict[str, Any]) -> NewMessage:
    """The message to record. Its `data` keeps the strings that our parts have no place for."""
    new = read(message)
    if not is_plain(message):
        sources = Sources.of(0, new.content, new.extra.get("speaker"), None)
        sources.cite(message)
        if sources.missed:
            new.extra["data"] = {"other_fields": sources.missed}
    return new


def message_piece(message: dict[str, Any], event: MessageAdded, shared: bool) -> Piece:
    if is_plain(message) and message["content"] == event.content:
        cited = {**message, "content": Text.cite(event.seq, "content", message["content"])}
    else:
        cited = Sources.of(event.seq, event.content, event.speaker, event.data).cite(message)
    return Piece([cited], shared)


def cited_body(
    call: ClientRequest, conversation: ConversationAt, recorded: Sequence[MessageAdded]
) -> Piece:
    """The body as the client sent it. `recorded` has the log's message for each of its own."""
    prompt = conversation.prompt
    sources = Sources(conversation.state.prompt, {"text": prompt} if prompt else {})
    pieces = [Piece([sources.cite(message)]) for message in call.instructions]
    # The newest is often edited or cut next time, and an unused piece splits a range for good.
    pieces += [
        message_piece(message, event, shared=event is not recorded[-1])
        for message, event in zip(call.messages, recorded, strict=True)
    ]
    fields = {
        name: [Items(pieces)] if name == "messages" else shared(value)
        for name, value in call.body.items()
    }
    return Piece([fields])
