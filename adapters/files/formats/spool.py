"""Keeping more than fits in memory, in a temporary file that has no name and only we can read."""

import os
import pickle
import weakref
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import Generic, TypeVar

T = TypeVar("T")

_PAGE_CHARS = 2**20
_CHARS_AN_ITEM_COSTS = 400


class _Shelf(Generic[T]):
    """`put` gives a ticket, for which `get` gives the item back."""

    def __init__(self) -> None:
        self._file = TemporaryFile(prefix="turnlog-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, item: T) -> int:
        ticket = self._file.seek(0, os.SEEK_END)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return ticket

    def get(self, ticket: int) -> T:
        self._file.seek(ticket)
        item: T = pickle.load(self._file)
        return item


class Spool(Generic[T]):
    """A list that only grows, and holds about a megabyte of itself in memory."""

    def __init__(self) -> None:
        self._shelf: _Shelf[list[T]] | None = None
        self._tickets: list[int] = []
        self._page: list[T] = []
        self._page_chars = self._length = 0

    def append(self, item: T, chars: int) -> None:
        self._page.append(item)
        self._length += 1
        self._page_chars += chars + _CHARS_AN_ITEM_COSTS
        if self._page_chars > _PAGE_CHARS:
            self._shelf = self._shelf or _Shelf()
            self._tickets.append(self._shelf.put(self._page))
            self._page, self._page_chars = [], 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        if self._shelf:
            for ticket in self._tickets:
                yield from self._shelf.get(ticket)
        yield from self._page
