"""The full-text index that search and recall share.

A message's id packs its stream's number, its seq and its size. So one conversation is one range
of ids, and a list of ids is enough to rank by. Each stream keeps its own mark of how far it is
indexed, so that recall can bring one conversation up to date without waiting for the rest.
"""

from collections.abc import Iterable
from itertools import islice
from math import log2
from typing import ClassVar

from turnlog.engine import events as e
from turnlog.engine.log.head import Head, read_start
from turnlog.engine.log.journal import Journal
from turnlog.engine.log.lineage import Lineage
from turnlog.engine.log.store import LAST_SEQ
from turnlog.projections.terms import date_terms, terms
from turnlog.projections.views import (
    Change,
    Database,
    Table,
    View,
    Views,
    ViewStore,
    newest_of_each,
)

_SEQ_BITS, _SIZE_BITS = 31, 4
_LAST_INDEXED_SEQ = 2**_SEQ_BITS - 1
_LARGEST_SIZE = (1 << _SIZE_BITS) - 1
_BATCH = 5_000
_CHARS_INDEXED = 1_000_000


def first_id(number: int, seq: int = 0) -> int:
    return (number << _SEQ_BITS | min(seq, _LAST_INDEXED_SEQ)) << _SIZE_BITS


def last_id(number: int, seq: int = LAST_SEQ) -> int:
    return first_id(number, seq) + _LARGEST_SIZE


def unpack(id: int) -> tuple[int, int]:
    """The stream's number and the seq."""
    return id >> (_SEQ_BITS + _SIZE_BITS), id >> _SIZE_BITS & _LAST_INDEXED_SEQ


def size_class(id: int) -> int:
    """The message has about 2 ** (class / 2 + 2) tokens."""
    return id & _LARGEST_SIZE


class Index(View):
    name = "search"
    built_in = True
    indexes_text = True
    tables: ClassVar = {
        "search_streams": Table(
            {"number": int, "owner": str, "through": int, "messages": int, "deleted": int},
            indexes=[["number"], ["owner"]],
        ),
        "search_forks": Table({"ancestor": str, "through": int}, ["ancestor"], [["ancestor"]]),
    }
    events = (e.ConversationStarted, e.MessageAdded)

    def __init__(self, journal: Journal, store: ViewStore) -> None:
        self.journal, self.store = journal, store

    def select(self, changes: list[Change]) -> Iterable[Change]:
        return newest_of_each(changes)

    def apply(self, change: Change) -> None:
        while self.extend(change.db, change.stream, change.row.seq):
            pass

    def forget(self, change: Change) -> None:
        db, stream = change.db, change.stream
        number, _, _ = self._mark(db, stream)
        if change.row.type == e.EventsPurged.type:
            self.store.remove_terms(db, first_id(number), last_id(number))
            owner = change.head.started.user
            change.put("search_streams", owner=owner, through=0, messages=0)
            if not change.head.state.deleted:
                return
        # A fork outlives its parent, and still needs what it inherited.
        sql = "SELECT MAX(through) FROM search_forks WHERE ancestor = ?"
        inherited = db.execute(sql, [stream])[0][0] or 0
        while self.extend(db, stream, inherited):
            pass
        self.store.remove_terms(db, first_id(number, inherited + 1), last_id(number))
        db.execute("DELETE FROM search_forks WHERE stream = ?", [stream])
        change.put("search_streams", deleted=1, owner=None, through=inherited)

    def extend(self, db: Database, stream: str, through: int, ahead: int = 0) -> bool:
        """If a stream is not indexed `through` a seq, index a batch, reading as far as `ahead`.

        Returns whether there may be more to do.
        """
        number, done, total = self._mark(db, stream)
        if done >= through:
            return False
        lineage, end = Lineage(self.journal.store, stream, None), max(through, ahead)
        rows = list(islice(lineage.rows(done, end, (e.MessageAdded.type,), page=1_000), _BATCH))
        entries = []
        for message in lineage.decode_sound(rows):
            assert isinstance(message, e.MessageAdded)
            if message.usable and (found := set(terms(message.text[:_CHARS_INDEXED]))):
                found.update(terms(message.speaker or ""), date_terms(message.time))
                size = min(max(round(2 * log2(message.tokens + 1)) - 4, 0), _LARGEST_SIZE)
                entries.append((first_id(number, message.seq) + size, " ".join(sorted(found))))
        self.store.add_terms(db, entries)
        db.execute(
            "UPDATE search_streams SET through = ?, messages = ? WHERE stream = ?",
            [rows[-1][0] if len(rows) == _BATCH else end, total + len(entries), stream],
        )
        return len(rows) == _BATCH

    def _mark(self, db: Database, stream: str) -> tuple[int, int, int]:
        if mark := read_mark(db, stream):
            return mark
        started = read_start(self.journal.store, stream)
        number = db.execute("SELECT COALESCE(MAX(number), 0) + 1 FROM search_streams")[0][0]
        db.execute(
            "INSERT INTO search_streams (stream, number, owner, through, messages, deleted) "
            "VALUES (?, ?, ?, 0, 0, 0)",
            [stream, number, started.user],
        )
        db.execute_many(
            "INSERT INTO search_forks (stream, ancestor, through) VALUES (?, ?, ?)",
            [(stream, *inherited) for inherited in started.ancestry],
        )
        return number, 0, 0


def read_mark(db: Database, stream: str) -> tuple[int, int, int] | None:
    """A stream's number, the seq that it is indexed through, and how many messages that is."""
    rows = db.execute(
        "SELECT number, through, messages FROM search_streams WHERE stream = ?", [stream]
    )
    return (rows[0][0], rows[0][1], rows[0][2]) if rows else None


def ranges_of(views: Views, head: Head, after: int, before: int) -> tuple[list[e.Span], int]:
    """The ids of a conversation's stored messages between two seqs, newest range first, and
    about how many messages they hold. Indexes what is missing."""
    index, stored = Index(views.journal, views.store), head.stored_seq
    ranges, messages = [], 0
    for stream, low, high in reversed(head.lineage.segments):
        first, last = max(low, after) + 1, min(high, before - 1, stored)
        if first > last:
            continue
        with views.store.reading() as db:
            mark = (
                read_mark(db, stream) if views.store.view_position(db, index) is not None else None
            )
        while mark is None or mark[1] < last:
            with views.store.writing(index.name) as db:
                views.ensure(db, index)
                index.extend(db, stream, last, ahead=min(high, stored))
                mark = read_mark(db, stream)
        number, through, total = mark
        ranges.append((first_id(number, first), last_id(number, last)))
        messages += total * (last - first + 1) // max(through - low, 1)
    return ranges, messages
