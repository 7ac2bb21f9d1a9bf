"""A reply that arrives in pieces."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import MAX_REPLY_CHARS, clean_text
from turnlog.engine.model.parts import Removal
from turnlog.engine.request.ports import Completion, Delta


@dataclass(slots=True)
class Remarks:
    """What a response says beside its reply.

    A client can name it later by one of its `ids`, and may send its `other_fields` back with the
    reply, as it does citations.
    """

    ids: list[str] = field(default_factory=list)
    other_fields: list[Any] = field(default_factory=list)
    removed: list[Removal] = field(default_factory=list)

    def keep(self, value: Any) -> None:
        """Some providers repeat a field in every chunk."""
        if value and value not in self.other_fields[-4:]:
            self.other_fields.append(value)


class ReplyReader(Protocol):
    """Each format has one. It is given each event of a stream, or the one body."""

    is_ended: bool
    """Whether an event has marked the end."""

    remarks: Remarks

    @property
    def is_finished(self) -> bool:
        """Whether the model has stopped. Its usage may be still to come."""

    def take(self, event: dict[str, Any]) -> list[Delta]:
        """Returns what is new to show. Raises `ProviderError`."""

    def completion(self, ended: bool) -> Completion:
        """Raises `ProviderError` if the reply is not whole."""


class Streamed:
    """Keeps the first half of a surrogate pair back until the second comes."""

    def __init__(self) -> None:
        self._chunks: list[str] = []
        self._half = ""
        self._size = 0

    @property
    def is_empty(self) -> bool:
        return not (self._size or self._half)

    def add(self, chunk: str) -> str:
        """Returns what is new and whole."""
        chunk, self._half = self._half + chunk, ""
        if "\ud800" <= chunk[-1:] <= "\udbff":
            chunk, self._half = chunk[:-1], chunk[-1]
        self._size += len(chunk)
        if self._size > MAX_REPLY_CHARS:
            raise ProviderError(f"the reply passed the limit of {MAX_REPLY_CHARS:,} characters")
        self._chunks.append(chunk := clean_text(chunk))
        return chunk

    def __str__(self) -> str:
        return "".join(self._chunks) + clean_text(self._half)
