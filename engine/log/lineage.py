"""Reading a conversation's stored events.

A fork's stream holds only what happened after the fork, and its seqs carry on from the parent's.
So a seq means one event across the whole lineage, and nothing else needs to know about forks.
"""

import os
import warnings
from base64 import urlsafe_b64encode
from collections.abc import Collection, Iterable, Iterator

from turnlog.engine.log.codec import Row, decode
from turnlog.engine.log.store import LAST_SEQ, PAGE_BYTES, Store, Types, size_of
from turnlog.engine.model.errors import ConversationLost, DamagedEvent
from turnlog.engine.model.events import ConversationStarted, Event

_LARGEST_PAGE = 1_000


def read_start(store: Store, stream: str) -> ConversationStarted:
    """Raises `DamagedEvent`, and `ConversationLost` if there is no such stream."""
    for row in store.read(stream, limit=1):
        if isinstance(event := decode(row, stream), ConversationStarted):
            return event
        raise DamagedEvent(stream, 1, "its first event is missing")
    raise ConversationLost


def new_stream() -> str:
    return urlsafe_b64encode(os.urandom(8))[:11].decode()


class Lineage:
    """`segments` are (stream, after, through), oldest first. `label` names it in errors.

    `bytes_seen` counts what was read or written through it, which bounds what its caches hold.
    """

    __slots__ = ("bytes_seen", "label", "segments", "store", "stream")

    def __init__(self, store: Store, stream: str, started: ConversationStarted | None) -> None:
        self.store, self.stream = store, stream
        self.label = started.name if started and started.name else stream
        self.segments: list[tuple[str, int, int]] = []
        after = 0
        for ancestor, through in started.ancestry if started else ():
            self.segments.append((ancestor, after, through))
            after = through
        self.segments.append((stream, after, LAST_SEQ))
        self.bytes_seen = 0

    @property
    def inherited_through(self) -> int:
        """The last seq before the stream's own events."""
        return self.segments[-1][1]

    def rows(
        self,
        after: int = 0,
        through: int = LAST_SEQ,
        types: Types = (),
        backwards: bool = False,
        page: int = 200,
    ) -> Iterator[Row]:
        """Lazily, starting with `page` rows, so that a caller can stop early at no cost."""
        read = 0
        for stream, low, high in reversed(self.segments) if backwards else self.segments:
            low, high = max(low, after), min(high, through)
            while low < high:
                rows = self.store.read(stream, low, high, page, types, backwards)
                size = size_of(rows)
                self.bytes_seen += size
                yield from rows
                if len(rows) < page and size < PAGE_BYTES:
                    break
                if backwards:
                    high = rows[-1][0] - 1
                else:
                    low = rows[-1][0]
                read += page
                page = max(page, min(read // 3, _LARGEST_PAGE))

    def holder(self, seq: int) -> str:
        return next(stream for stream, after, through in self.segments if after < seq <= through)

    def rows_at(self, seqs: Collection[int]) -> dict[int, Row]:
        """Raises `DamagedEvent` if one is missing."""
        found: dict[int, Row] = {}
        for stream, after, through in self.segments:
            if here := [seq for seq in seqs if after < seq <= through]:
                found.update({row[0]: row for row in self.store.read_each(stream, here)})
        self.bytes_seen += size_of(found.values())
        for seq in seqs:
            if seq not in found:
                raise DamagedEvent(self.label, seq, "it is missing")
        return found

    def decode(self, row: Row) -> Event:
        return decode(row, self.label)

    def decode_sound(self, rows: Iterable[Row]) -> Iterator[Event]:
        """For work on many conversations, which one damaged event must not stop. Warns of each."""
        for row in rows:
            try:
                yield decode(row, self.label)
            except DamagedEvent as damage:
                warnings.warn(str(damage), stacklevel=1)
