"""The port that a database implements to hold the log."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from turnlog.engine.log.codec import Row

LAST_SEQ = 2**62
Types = tuple[str, ...]
"""Event types to read; empty means all."""


class LogRow(NamedTuple):
    """A stored event with its `position` in the whole log, which is the order of commits."""

    position: int
    stream: str
    seq: int
    type: str
    data: bytes

    @property
    def row(self) -> Row:
        return self.seq, self.type, self.data


@dataclass(slots=True)
class Batch:
    """One stream's next events, and the lookups that commit with them.

    It conflicts if any of its seqs, its name and generation, or its keys is taken.
    """

    stream: str
    rows: list[Row] = field(default_factory=list)
    snapshots: list[tuple[int, bytes]] = field(default_factory=list)
    name: tuple[str, int] | None = None
    keys: list[tuple[str, int]] = field(default_factory=list)


@dataclass(slots=True)
class Erasure:
    """New bytes for some of a stream's rows, and the batch that records why."""

    batch: Batch
    rows: Iterable[Row]
    whole: bool


class Store(Protocol):
    """Every method raises `StoreError` when the database fails."""

    def append(self, batches: Sequence[Batch]) -> list[bool]:
        """Commit durably. Each batch lands whole (True) or conflicts (False), on its own."""

    def append_all(self, batches: Sequence[Batch]) -> bool:
        """Commit all of them or, on any conflict, none."""

    def read(
        self,
        stream: str,
        after: int = 0,
        through: int = LAST_SEQ,
        limit: int = LAST_SEQ,
        types: Types = (),
        backwards: bool = False,
    ) -> list[Row]: ...

    def read_each(self, stream: str, seqs: Sequence[int]) -> list[Row]: ...

    def read_log(
        self, after: int, limit: int, types: Types = (), through: int | None = None
    ) -> list[LogRow]: ...

    def position(self) -> int:
        """The position of the newest event, or 0."""

    def streams(self) -> Iterator[str]: ...

    def snapshot(self, stream: str, through: int) -> tuple[int, bytes] | None:
        """The newest snapshot at or before a seq."""

    def find_name(self, name: str, generation: int | None = None) -> tuple[int, str] | None:
        """The generation (the newest, unless given) and stream that carry a name."""

    def find_key(self, stream: str, key: str) -> int | None:
        """The seq of the message that was written with an idempotency key."""

    def replace_lookups(self, batch: Batch, through: int) -> None:
        """Make the batch's snapshots, name and keys the stream's only ones, up to a seq."""

    def erase(self, erasures: Sequence[Erasure]) -> bool:
        """Apply all, or none (False) on a conflict. This is the log's only UPDATE."""

    def scrub(self) -> None:
        """Remove what erased text the database still keeps in its files."""

    def close(self) -> None: ...


def scan(
    store: Store, after: int = 0, types: Types = (), through: int | None = None
) -> Iterator[LogRow]:
    """The log from a position up to where it stands now, in constant memory."""
    through = store.position() if through is None else through
    while rows := store.read_log(after, 1_000, types, through):
        yield from rows
        after = rows[-1].position
