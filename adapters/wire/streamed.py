"""A reply that arrives in pieces."""

from typing import Any, Protocol

from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import MAX_REPLY_CHARS, clean_text
from turnlog.engine.request.ports import Completion, Delta


class ReplyReader(Protocol):
    """Each format has one. It is given each event of a stream, or the one body."""

    is_ended: bool
    """Whether an event has marked the end."""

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
