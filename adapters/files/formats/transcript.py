"""A conversation as a file tells it, whatever the format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from turnlog.adapters.files.formats.spool import Spool
from turnlog.adapters.wire.values import MISSHAPEN, explained
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import MAX_NAME_CHARS, clean_name, clean_text
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import Content

_MOST_PROBLEMS_LISTED = 1_000
_LATEST_SECONDS = 10**11  # a larger number counts milliseconds


@dataclass(kw_only=True)
class Transcript:
    """`source` names the format. `created` is in Unix milliseconds."""

    source: str
    id: str | None = None
    title: str = ""
    created: int | None = None
    user: str | None = None
    system: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Listed(Transcript):
    """A plain list of messages. Its id, if it has one, may be any other conversation's too.

    `prompts` has each new system prompt, by how many messages come before it.
    """

    prompts: dict[int, str] = field(default_factory=dict)
    messages: Spool[NewMessage] = field(default_factory=Spool)


@dataclass(frozen=True, slots=True)
class Node:
    """A message in a tree. It is `current` if it lies on the branch that the user last saw."""

    id: str
    message: NewMessage
    depth: int
    current: bool


@dataclass(kw_only=True)
class Tree(Transcript):
    """Messages with ids of their own, depth first, and at each branching the current one last."""

    nodes: list[Node] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class BadRecord:
    place: str
    problem: str

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}"


@dataclass(slots=True)
class Findings:
    """What a file holds besides good messages. `passed_over` counts what is not a message."""

    formats: set[str] = field(default_factory=set)
    passed_over: Counter[str] = field(default_factory=Counter)
    problems: list[BadRecord] = field(default_factory=list)
    bad_records: int = 0
    has_messages: bool = False
    first_error: type[InvalidInput] = InvalidInput

    def add(self, place: str, error: InvalidInput) -> None:
        """Raises `InvalidInput` once it is plain that the file is of no format that we read."""
        if not self.bad_records:
            self.first_error = type(error)
        self.bad_records += 1
        if self.bad_records <= _MOST_PROBLEMS_LISTED:
            self.problems.append(BadRecord(place, clean_text(str(error))))
        elif not (self.formats or self.has_messages):
            raise self.refusal()

    def refusal(self) -> InvalidInput:
        """For a file in which nothing was good."""
        if not self.problems:
            return InvalidInput("it holds no conversations")
        others = "; no other record was good either" if self.bad_records > 1 else ""
        return self.first_error(f"{self.problems[0]}{others}")

    @contextmanager
    def reading(self, place: str) -> Iterator[None]:
        """Note what is wrong with a record, and go on to the next."""
        try:
            yield
        except MISSHAPEN as error:
            self.add(place, explained(error))


def read_time(value: Any) -> int | None:
    """Unix milliseconds, from a Unix time or an ISO 8601 one. One with no zone is in UTC."""
    if value is None or value == "":
        return None
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            time = datetime.fromisoformat(value.strip())
            seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        else:
            seconds = float(value) / (1000 if float(value) > _LATEST_SECONDS else 1)
        if 0 <= seconds <= _LATEST_SECONDS:
            return round(seconds * 1000)
    except (ValueError, TypeError, OverflowError):
        pass
    raise InvalidInput(f"{value!r:.60} is not a Unix or ISO 8601 time")


def read_id(value: Any) -> str | None:
    if type(value) not in (str, int) or not str(value).strip():
        return None
    return clean_name(" ".join(str(value).split())[: MAX_NAME_CHARS // 2], "the id")


def read_title(value: Any) -> str:
    return " ".join(clean_text(str(value or ""), "the title").split())[:MAX_NAME_CHARS]


def stamped(messages: list[NewMessage], time: Any, model: Any = None) -> list[NewMessage]:
    at = read_time(time)
    for message in messages:
        if at is not None:
            message.extra["at"] = at
        if model and message.role == "assistant":
            message.extra["model"] = clean_name(model, "the model")
    return messages


def spelled_out(content: Content) -> str:
    """All that the content holds, as one text: equal contents give equal texts."""
    if isinstance(content, str):
        return content
    return "\0".join([text or "" for part in content for text in vars(part).values()])
