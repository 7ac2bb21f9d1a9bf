"""Writing a client's JSON as citations of the log's text, so that no recipe copies that."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from turnlog.adapters.recorder.request import ClientRequest
from turnlog.adapters.recorder.scanning import exact
from turnlog.adapters.wire.values import as_text
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import Content
from turnlog.engine.model.patches import shared_length
from turnlog.engine.request.text import RawJson, Text

_STRUCTURE = frozenset({"role", "type", "status", "phase", "detail", "cache_control"})
_WORD = re.compile(r'[^\s{}\[\]:,"]+')
_MOST_WORDS_MISSED = 256


class Sources:
    """The texts that may be cited. `missed` collects the strings that they do not hold."""

    def __init__(self, texts: Sequence[Text]) -> None:
        self._texts = [(str(text), text) for text in texts]
        self.missed: list[str] = []

    @classmethod
    def of(cls, messages: Sequence[MessageAdded]) -> "Sources":
        return cls([text for m in messages for text in _texts(m.seq, m.content, m.speaker, m.data)])

    def cite(self, value: Any) -> Any:
        """A JSON value, with citations in place of its strings."""
        if isinstance(value, str):
            return self._found(value) or self._by_words(value)
        if isinstance(value, list):
            return [self.cite(item) for item in value]
        if isinstance(value, dict):
            return {name: self._member(name, item) for name, item in value.items()}
        return exact(value)

    def _member(self, name: str, value: Any) -> Any:
        if name in _STRUCTURE and (isinstance(value, str) or name == "cache_control"):
            return exact(value)
        if name in ("input", "action") and value and isinstance(value, dict):
            spelled = as_text(value)  # a call's arguments, which the log has as text
            for source, text in self._texts:
                if source == spelled:
                    return RawJson(text)
        return self.cite(value)

    def _found(self, value: str) -> Text | None:
        for source, text in self._texts:
            if source == value:
                return text
        place = self._find(value)
        return self._texts[place[0]][1].slice(place[1], place[1] + len(value)) if place else None

    def _find(self, value: str) -> tuple[int, int] | None:
        """Which source has it, and where."""
        for n, (source, _) in enumerate(self._texts):
            if (start := source.find(value)) >= 0:
                return n, start
        return None

    def _by_words(self, value: str) -> Text:
        """In the longest stretches that follow a source. What lies between them is literal."""
        stretches: list[str | Text] = []
        done = at = misses = 0
        # Each miss searches all the sources, so a text that is mostly new is given up on.
        while misses < _MOST_WORDS_MISSED and (word := _WORD.search(value, at)):
            place = self._find(value[word.start() : word.end() + 32]) or self._find(word[0])
            if place is None:
                misses, at = misses + 1, word.end()
                continue
            (source, text), start = self._texts[place[0]], place[1]
            length = shared_length(source, value, start, word.start())
            stretches += (value[done : word.start()], text.slice(start, start + length))
            done = at = word.start() + length
        if misses:
            self.missed.append(value)
        return Text(*stretches, value[done:])


def _texts(seq: int, content: Content, speaker: str | None, data: Any) -> Iterator[Text]:
    # A field at its default is not stored, and so cannot be cited.
    stored = (
        content
        if isinstance(content, str)
        else [part.model_dump(exclude_defaults=True) for part in content]
    )
    for path, value in _strings({"content": stored, "speaker": speaker, "data": data}):
        yield Text.cite(seq, path, value)


def _strings(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path[1:], value
    elif isinstance(value, list | dict):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            if "." not in str(step):  # a path could not name it
                yield from _strings(item, f"{path}.{step}")


def citable(call: ClientRequest, key: int) -> list[NewMessage]:
    """The messages to record for a key. The strings that our parts have no place for go into the
    `data` of an element's last message, so that a purge of it takes them."""
    messages, elements = call.messages_of(key), call.history.elements_of(key)
    if not (elements[0].is_reply or messages[0] is elements[0].messages[-1]):
        return messages
    held = messages if elements[0].is_reply else elements[0].messages
    sources = Sources([text for m in held for text in _texts(0, m.content, m.speaker, None)])
    sources.cite([sent.value for sent in elements])
    if not sources.missed:
        return messages
    extra = {**messages[-1].extra, "data": {"other_fields": sources.missed}}
    return [*messages[:-1], replace(messages[-1], extra=extra)]
