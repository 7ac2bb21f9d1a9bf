"""Telling each record's format from its content, and handing it to that format's reader."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from turnlog.adapters.files.formats import (
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    listed,
    open_webui,
    openai,
    openai_lines,
)
from turnlog.adapters.files.formats.records import Record
from turnlog.adapters.files.formats.transcript import Findings, Listed, Tree
from turnlog.engine.model.errors import InvalidInput

LONG_LISTS = (*listed.LISTS, "data", openai_lines.DETAILS)
"""The members of a record that are read a piece at a time, and so may be of any length."""

_WRAPPERS = ("body", "request", "chat")  # as in a batch, or a log of requests
_COLLECTIONS = ("conversations", "data")

Placed = tuple[str, Listed | Tree]


def transcripts(records: Iterable[Record], findings: Findings) -> Iterator[Placed]:
    """Each with its place in the file."""
    for _, group in groupby(records, attrgetter("group")):
        pieces = _Pieces(findings)
        for record in group:
            with findings.reading(record.place):
                if not pieces.take(record):
                    yield from _conversations(record.place, record.value, findings)
        yield from pieces.assembled()


class _Pieces:
    """Gathers the records that are less than a conversation: messages, and the lines of a log."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._lists: dict[str | None, tuple[str, Listed]] = {}
        self._logs: claude_code.Logs | codex.Logs | None = None
        self._logs_start = ""

    def take(self, record: Record) -> bool:
        value = record.value
        if not isinstance(value, dict) or listed.is_conversation(value):
            return False
        if self._logs is None:
            for format in (codex, claude_code):
                if format.recognizes(value):
                    self._findings.formats.add(format.NAME)
                    self._logs, self._logs_start = format.Logs(self._findings), record.place
                    break
        if self._logs and "type" in value:
            self._logs.add(value)
        elif listed.format_of(value):
            if (id := listed.conversation_of(value)) not in self._lists:
                self._lists[id] = record.place, Listed(source=openai.NAME, id=id)
            listed.add(self._lists[id][1], value)
            self._findings.has_messages = True
        else:
            return False
        return True

    def assembled(self) -> Iterator[Placed]:
        yield from (
            placed for placed in self._lists.values() if placed[1].messages or placed[1].system
        )
        if self._logs:
            with self._findings.reading(self._logs_start):
                yield from ((self._logs_start, tree) for tree in self._logs.trees())


def _conversations(place: str, value: Any, findings: Findings) -> Iterator[Placed]:
    record = {"messages": value} if listed.is_list(value) else value
    if not isinstance(record, dict):
        raise InvalidInput("it is not a conversation or a message")
    for format in (chatgpt, claude_ai, open_webui):
        if format.recognizes(record):
            findings.formats.add(format.NAME)
            yield place, format.read(record, findings)
            return
    if name := listed.list_in(record):
        yield place, listed.read(record, name, findings)
    elif name := next((n for n in _WRAPPERS if isinstance(record.get(n), dict)), None):
        findings.passed_over.update(f"{n!r:.40} fields" for n in record if n != name)
        yield from _conversations(place, record[name], findings)
    elif name := next((n for n in _COLLECTIONS if listed.is_list(record.get(n))), None):
        for n, item in enumerate(record[name], 1):
            with findings.reading(f"{place}, item {n:,}"):
                yield from _conversations(f"{place}, item {n:,}", item, findings)
    else:
        fields = ", ".join(f"{name:.30}" for name in list(record)[:8]) or "none"
        raise InvalidInput(f"it has no messages in a format that turnlog reads (fields: {fields})")
