"""The port that a database implements to hold the log."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from turnlog.engine.log.codec import Row

LAST_SEQ = 2**62

PAGE_BYTES = 4 * 2**20
"""A read stops early, with the row that takes it past this many bytes."""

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


class Link(NamedTuple):
    """One event, beyond doubt: after a restore, its seq alone could mean another."""

    stream: str
    seq: int
    hash: bytes


@dataclass(slots=True)
class RowBatch:
    """One stream's next events, and the lookups that commit with them.

    It conflicts if one of its seqs, names or keys is taken, or if the event that it was
    `decided_on` is not in the store. A fork is decided on its parent's newest event, and also
    conflicts if the parent has been purged since.
    """

    stream: str
    rows: list[Row] = field(default_factory=list)
    decided_on: Link | None = None
    snapshots: list[tuple[int, bytes]] = field(default_factory=list)
    name: tuple[str, int] | None = None
    keys: dict[str, int] = field(default_factory=dict)
    ancestors: Sequence[str] = ()
    fingerprint: str | None = None
    """Empty for an imported conversation whose fingerprint was erased."""


@dataclass(slots=True)
class Erasure:
    """New bytes for some of a stream's rows, and the batch that records why."""

    batch: RowBatch
    rows: Iterable[Row]
    takes_name: bool
    takes_fingerprint: bool


class Store(Protocol):
    """Every method raises `StoreError` when the database fails."""

    read_only: bool

    def append(self, batches: Sequence[RowBatch]) -> list[bool]:
        """Commit durably. Each batch lands whole (True) or conflicts (False), on its own."""

    def append_all(self, batches: Sequence[RowBatch]) -> bool:
        """Commit all of them or, on any conflict, none. With none, it waits until it could."""

    def read(
        self,
        stream: str,
        after: int = 0,
        through: int = LAST_SEQ,
        limit: int = LAST_SEQ,
        types: Types = (),
        backwards: bool = False,
    ) -> list[Row]:
        """One page, which `limit` and `PAGE_BYTES` both bound."""

    def read_each(self, stream: str, seqs: Sequence[int]) -> list[Row]: ...

    def read_log(
        self, after: int, limit: int, types: Types = (), through: int | None = None
    ) -> list[LogRow]:
        """One page of all streams, in the order of commits."""

    def newest(self, stream: str) -> Link | None:
        """A stream's last event."""

    def position(self) -> int:
        """The position of the newest event, or 0."""

    def streams(self) -> Iterator[str]: ...

    def snapshot(self, stream: str, through: int) -> tuple[int, bytes] | None:
        """The newest snapshot at or before a seq."""

    def find_name(self, name: str, generation: int | None = None) -> tuple[int, str] | None:
        """The generation (the newest, unless given) and stream that carry a name."""

    def name_of(self, stream: str) -> str | None: ...

    def find_key(self, stream: str, key: str) -> int | None:
        """The seq of the message that was written with an idempotency key."""

    def find_fingerprint(self, fingerprint: str | None) -> list[str]:
        """The imported stream that has it or, for None, all those that have lost theirs."""

    def forks_of(self, stream: str) -> list[str]:
        """The streams that inherit from it, directly or not."""

    def replace_lookups(self, batch: RowBatch, through: int) -> None:
        """Make the batch's lookups the stream's only ones, up to a seq."""

    def erase(self, erasures: Iterable[Erasure]) -> None:
        """Apply all or none, and note them as unscrubbed. This is the log's only UPDATE.

        No other write lands while `erasures` is being iterated, so nothing that a generator
        reads can change before it commits.
        """

    def unscrubbed(self) -> list[tuple[str, int]]:
        """The stream and seq of each purge whose text may still be in a view or a file."""

    def scrub(self, purges: Sequence[tuple[str, int]], erased: Sequence[str] | None) -> None:
        """Remove from the database's files what these purges erased, and note that as done.

        `erased` is their text, if it is known, which may spare the store a rewrite.
        """

    def close(self) -> None: ...


def size_of(rows: Iterable[Row | LogRow]) -> int:
    return sum([len(row[-1]) for row in rows])


def is_full(page: Sequence[Row | LogRow], limit: int) -> bool:
    """Whether a read stopped at one of its bounds, so that more may follow."""
    return len(page) == limit or size_of(page) >= PAGE_BYTES


def scan_pages(
    store: Store, after: int = 0, types: Types = (), through: int | None = None
) -> Iterator[list[LogRow]]:
    """The log from a position up to where it stands now, in constant memory."""
    through = store.position() if through is None else through
    while rows := store.read_log(after, 1_000, types, through):
        yield rows
        after = rows[-1].position


def scan(
    store: Store, after: int = 0, types: Types = (), through: int | None = None
) -> Iterator[LogRow]:
    for rows in scan_pages(store, after, types, through):
        yield from rows
