"""What a SQL database must provide to hold the log and its views."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from turnlog.engine.log.store import Link
from turnlog.projections.views import Database, View

T = TypeVar("T")

StreamRow = tuple[str, int, str, bytes]
"""A stream, and a row of it."""


class Taken(Exception):
    """A batch conflicts with what is stored."""


class SqlDatabase(ABC):
    path: str
    """How errors name the store."""

    read_only: bool
    prefix: str
    """What goes before a table's name outside a transaction."""

    position_column: str
    state_column: str
    state_parameter: str

    lookups_missing = False
    """Whether opening found a lookup table dropped, and made it again empty."""

    upgraded = False
    """Whether opening migrated it from an earlier format."""

    @abstractmethod
    def select(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def select_page(
        self, columns: str, where: str, order: str, parameters: Sequence[Any]
    ) -> list[Any]:
        """Events' `columns`, then their bytes, through the row that passes `PAGE_BYTES`.

        The last parameter is the most rows to read.
        """

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any]) -> list[dict[str, Any]]:
        """A user's SQL. Raises `InvalidInput` if it would write."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Database]: ...

    @abstractmethod
    def writing(self, view: str = "", keep: bool = True) -> AbstractContextManager[Database]:
        """The only transaction that writes this view or, with none, the log.

        Without `keep`, it is rolled back. Raises `Taken` if a unique constraint fails.
        """

    @abstractmethod
    def are_stored(self, db: Database, links: Sequence[Link]) -> bool: ...

    @abstractmethod
    def record(self, db: Database, events: list[StreamRow], snapshots: list[StreamRow]) -> None:
        """Hand events and snapshots to the recorders, inside a transaction."""

    @abstractmethod
    def advance(self, db: Database, view: View, position: int) -> None: ...

    @abstractmethod
    def create_tables(self, db: Database, view: View) -> None: ...

    @abstractmethod
    def has_table(self, db: Database, name: str) -> bool: ...

    @abstractmethod
    def add_terms(self, db: Database, rows: Sequence[tuple[int, str]]) -> None: ...

    @abstractmethod
    def remove_terms(self, db: Database, first: int, last: int) -> int: ...

    @abstractmethod
    def find_terms(
        self, db: Database, terms: Sequence[str], first: int, last: int, limit: int
    ) -> list[int]: ...

    @abstractmethod
    def scrub_files(self, erased: Sequence[str] | None) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def riding_out(self, work: Callable[[], T]) -> T:
        return work()
