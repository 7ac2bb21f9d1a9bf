"""Views: tables that follow the whole log. The built-in ones and a user's are written alike."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

from turnlog.engine.log.codec import decode
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.journal import Journal
from turnlog.engine.log.store import LogRow, is_full
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import (
    DamagedEvent,
    DiskFull,
    InvalidInput,
    ProjectionFailed,
    StoreAway,
    StoreError,
)
from turnlog.engine.model.limits import check_kind
from turnlog.engine.model.progress import Progress

T = TypeVar("T")

_BATCH = 2_000
_ENDINGS = (e.ConversationDeleted.type, e.EventsPurged.type)


@dataclass(frozen=True)
class Table:
    """Columns are `str`, `int`, `float` or `bytes`. Every table also has `stream`, which tells
    whose rows are whose, and comes first in its `key`."""

    columns: Mapping[str, type]
    key: Sequence[str] = ()
    indexes: Sequence[Sequence[str]] = ()


class Database(Protocol):
    """The store's SQL, with `?` for parameters on SQLite and PostgreSQL alike."""

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Returns the rows, as tuples."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]: ...

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...


class ViewStore(Protocol):
    """Where views live. Each database owns its few statements."""

    def riding_out(self, work: Callable[[], T]) -> T:
        """Do work that is safe to repeat, again if the server is away for a moment."""

    def reading(self) -> AbstractContextManager[Database]: ...

    def writing(self, view: str, keep: bool = True) -> AbstractContextManager[Database]:
        """One transaction, and the only one that writes this view. It commits if `keep`."""

    def query(self, sql: str, parameters: Sequence[Any]) -> list[dict[str, Any]]:
        """A user's SQL. Raises `InvalidInput` if it would write."""

    def view_names(self) -> list[str]:
        """Of every view that has tables, whichever process or version made them."""

    def remove_rows(self, view: str, streams: Collection[str]) -> None: ...

    def view_position(self, db: Database, view: View) -> int | None:
        """How far the view has got. None, if it has no tables or they are of another version."""

    def advance(self, db: Database, view: View, position: int) -> None: ...

    def reset(self, db: Database, view: View) -> None:
        """Make its tables anew, empty, at position 0."""

    def add_terms(self, db: Database, rows: Sequence[tuple[int, str]]) -> None:
        """Index texts, each given as an id and terms with spaces between."""

    def remove_terms(self, db: Database, first: int, last: int) -> int:
        """Remove a range of ids. Returns how many there were."""

    def find_terms(
        self, db: Database, terms: Sequence[str], first: int, last: int, limit: int
    ) -> list[int]:
        """The highest ids in a range whose text has all these terms.

        One that ends in `*` stands for any that starts with the rest of it.
        """


class Change:
    """One event, as a view meets it, with the means to write that conversation's rows."""

    __slots__ = ("_event", "_journal", "db", "row")

    def __init__(self, journal: Journal, db: Database, row: LogRow) -> None:
        self._journal, self.db, self.row = journal, db, row
        self._event: e.Event | None = None

    @property
    def stream(self) -> str:
        return self.row.stream

    @property
    def event(self) -> e.Event:
        if self._event is None:
            self._event = decode(self.row.row, self.row.stream)
        return self._event

    @property
    def head(self) -> ConversationAt:
        """The conversation as it is now, which may be later than this event."""
        return self._journal.peek(self.row.stream)

    def put(self, table: str, key: Mapping[str, Any] | None = None, **values: Any) -> None:
        """Set columns in the row with this key, adding the row if it is new."""
        self._upsert(table, key or {}, values, 'excluded."{0}"')

    def add(self, table: str, key: Mapping[str, Any] | None = None, **amounts: float) -> None:
        """Add to numbers in the row with this key, starting from 0."""
        self._upsert(table, key or {}, amounts, 'COALESCE("{1}"."{0}", 0) + excluded."{0}"')

    def _upsert(
        self, table: str, key: Mapping[str, Any], values: Mapping[str, Any], update: str
    ) -> None:
        key = {"stream": self.row.stream, **key}
        check_names(table, *key, *values)
        updates = ", ".join(f'"{name}" = {update.format(name, table)}' for name in values)
        self.db.execute(
            f'INSERT INTO "{table}" ({_quoted([*key, *values])}) '
            f"VALUES ({', '.join('?' * (len(key) + len(values)))}) "
            f"ON CONFLICT ({_quoted(key)}) DO {f'UPDATE SET {updates}' if values else 'NOTHING'}",
            [*key.values(), *values.values()],
        )


class View:
    """Subclass this: name it, declare `tables`, and write `apply`.

    Raise `version` whenever its meaning changes, and it is rebuilt. `events` limits what it is
    shown. A deleted conversation's rows are removed, and a purged one's are made again.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    tables: ClassVar[Mapping[str, Table]]
    events: ClassVar[Sequence[type[e.Event]]] = ()
    indexes_text: ClassVar[bool] = False
    """Whether the full-text index is this view's."""
    built_in: ClassVar[bool] = False
    """A built-in view warns of a damaged event and goes on, so that the rest still lists."""

    starts_over_after_purge: ClassVar[bool] = True
    """False where `forget` leaves a purged conversation's rows as they should now be."""

    def apply(self, change: Change) -> None:
        raise NotImplementedError(f"the view {self.name} needs an apply method")

    def select(self, changes: list[Change]) -> Iterable[Change]:
        """Which changes of a batch to apply. Override it where only a few matter."""
        return changes

    def forget(self, change: Change) -> None:
        for table in self.tables:
            change.db.execute(f'DELETE FROM "{table}" WHERE stream = ?', [change.stream])


def check_view(view: View) -> View:
    check_kind(view, View, "the view", "an instance of a subclass of turnlog.View")
    if not (hasattr(view, "name") and hasattr(view, "tables")):
        raise InvalidInput(f"the view {type(view).__name__} needs a name and tables")
    return view


def newest_of_each(changes: list[Change]) -> list[Change]:
    """For a view that reads a conversation as it stands: the last change of each type in each."""
    last = {(change.row.stream, change.row.type): change for change in changes}
    return [change for change in changes if last[change.row.stream, change.row.type] is change]


class Views:
    """Keeps views up with the log. A view's rows and its position commit together."""

    def __init__(
        self, journal: Journal, store: ViewStore, built_in: Callable[[Views], list[View]]
    ) -> None:
        self.journal, self.store, self._built_in = journal, store, built_in

    def built_in(self) -> list[View]:
        """Made when asked for, since some are slow to import."""
        return self._built_in(self)

    def read(self, view: View, query: Callable[[Database], T]) -> T:
        """Run a query that sees every write acknowledged before it."""

        def caught_up() -> T:
            try:
                self.catch_up(view)
            except DiskFull:
                return self._read_without_writing(view, query)
            with self.store.reading() as db:
                return query(db)

        return self.repairing(view, caught_up)

    def _read_without_writing(self, view: View, query: Callable[[Database], T]) -> T:
        """Catch up in memory, inside a transaction that is then rolled back."""
        target = self.journal.store.position()
        with self.store.writing(view.name, keep=False) as db:
            while self._advance(db, view, target) < target:
                pass
            return query(db)

    def query(self, view: View, sql: str, parameters: Sequence[Any]) -> list[dict[str, Any]]:
        def caught_up() -> list[dict[str, Any]]:
            self.catch_up(view)
            return self.store.query(sql, parameters)

        return self.repairing(view, caught_up)

    def take_in_purges(self, streams: Collection[str]) -> None:
        """Leave no view with rows that were made from erased text.

        One that this process cannot run loses the streams' rows. It makes them again, as they now
        read, when it reaches the purge.
        """
        runnable = {view.name: view for view in self.built_in()}
        for name in self.store.view_names():
            if view := runnable.get(name):
                self.repairing(view, partial(self.catch_up, view))
            else:
                self.store.remove_rows(name, streams)

    def repairing(self, view: View, work: Callable[[], T]) -> T:
        """If work on a view fails because its tables are damaged, build them again and retry."""
        try:
            return self.store.riding_out(work)
        except (StoreError, ProjectionFailed) as error:
            if isinstance(error, StoreAway | DiskFull) or self.is_sound(view):
                raise
        self.rebuild(view)
        return work()

    def is_sound(self, view: View) -> bool:
        try:
            with self.store.reading() as db:
                for name, table in view.tables.items():
                    columns = ", ".join(f't."{column}"' for column in ("stream", *table.columns))
                    db.execute(f'SELECT {columns} FROM "{name}" t LIMIT 1')
                if view.indexes_text:
                    self.store.find_terms(db, ["a"], 0, 0, 1)
        except StoreError:
            return False
        return True

    def catch_up(self, view: View, progress: Progress | None = None) -> int:
        """Returns the position reached. Raises `ProjectionFailed` if the view raises."""
        target = self.journal.store.position()
        with self.store.reading() as db:
            position = self.store.view_position(db, view)
        # Only a view that is kept apart from its log, as a read-only one's is, can get ahead.
        if position and position > target and position > self.journal.store.position():
            self.rebuild(view, progress)
            return target
        while position is None or position < target:
            try:
                position = self._step(view, target)
            except _Stopped as stopped:
                self._step(view, stopped.row.position - 1)
                raise self._failure(view, stopped) from stopped.__cause__
            if progress:
                progress(position, target)
        return position

    def rebuild(self, view: View, progress: Progress | None = None) -> None:
        with self.store.writing(view.name) as db:
            self._reset(db, view)
        self.catch_up(view, progress)

    def follow(self, view: View, stop: threading.Event | None, interval: float) -> Iterator[int]:
        """Yields each new position, whichever process wrote, until `stop` is set."""
        reached = None
        while not (stop and stop.is_set()):
            if reached != (reached := self.catch_up(view)):
                yield reached
            else:
                (stop.wait if stop else time.sleep)(interval)

    def ensure(self, db: Database, view: View) -> int:
        """Inside `writing`: the view's position, after making its tables if need be."""
        position = self.store.view_position(db, view)
        if position is None:
            self._reset(db, view)
        return position or 0

    def _reset(self, db: Database, view: View) -> None:
        for name, table in view.tables.items():
            check_names(view.name, name, *table.columns)
        self.store.reset(db, view)

    def _step(self, view: View, target: int) -> int:
        with self.store.writing(view.name) as db:
            return self._advance(db, view, target)

    def _advance(self, db: Database, view: View, target: int) -> int:
        """Apply one page of the log. Returns the position reached."""
        position = self.ensure(db, view)
        if position >= target:
            return position
        types = (*(kind.type for kind in view.events), *_ENDINGS) if view.events else ()
        rows = self.journal.store.read_log(position, _BATCH, types, target)
        for change in view.select([Change(self.journal, db, row) for row in rows]):
            self._apply(view, change)
        position = rows[-1].position if is_full(rows, _BATCH) else target
        self.store.advance(db, view, position)
        return position

    def _apply(self, view: View, change: Change) -> None:
        try:
            if change.row.type not in _ENDINGS:
                view.apply(change)
                return
            view.forget(change)
            is_purge = change.row.type == e.EventsPurged.type
            if is_purge and view.starts_over_after_purge and not change.head.state.deleted:
                self._apply_again(view, change)
        except DamagedEvent as damage:
            if not view.built_in:
                raise _Stopped(change.row) from damage
            warnings.warn(f"the view {view.name} is incomplete: {damage}", stacklevel=1)
        except Exception as error:
            if view.built_in:  # the database's own, such as a full disk, which the store names
                raise
            raise _Stopped(change.row) from error

    def _apply_again(self, view: View, purge: Change) -> None:
        """Show the view a purged conversation from its start, as it now reads.

        These changes have the position 0, since they are not news.
        """
        stream, through = purge.row.stream, purge.row.seq
        types, after = tuple(kind.type for kind in view.events), 0
        while rows := self.journal.store.read(stream, after, through, _BATCH, types):
            again = [LogRow(0, stream, *row) for row in rows if row[1] not in _ENDINGS]
            for change in view.select([Change(self.journal, purge.db, row) for row in again]):
                view.apply(change)
            after = rows[-1][0]

    def _failure(self, view: View, stopped: _Stopped) -> Exception:
        row, cause = stopped.row, stopped.__cause__
        try:
            label = self.journal.peek(row.stream).lineage.label
        except DamagedEvent:
            label = row.stream
        return ProjectionFailed(
            f"the view {view.name} stopped at event {row.seq} ({row.type}) of conversation "
            f"{label}: {type(cause).__name__}: {cause}"
        )


class _Stopped(Exception):
    def __init__(self, row: LogRow) -> None:
        self.row = row


def check_names(*names: str) -> None:
    for name in names:
        if not (name.isascii() and name.isidentifier()):
            raise InvalidInput(f"a view, table or column needs a plain name, not {name!r}")


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
