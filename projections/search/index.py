"""The full-text index that search and recall share.

A message's id packs its stream's number, its seq and its size. So one conversation is one range
of ids, and a list of ids is enough to rank by. Each stream keeps its own mark of how far it is
indexed, so that recall can bring one conversation up to date without waiting for the rest.

Text that no history shows, such as a prompt or a message's metadata, is indexed under ids from
`ASIDE` on. Only an operator's search reads those.
"""

from collections.abc import Iterable
from contextlib import suppress
from math import log2
from typing import ClassVar

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.journal import Journal
from turnlog.engine.log.lineage import Lineage, read_start
from turnlog.engine.log.store import LAST_SEQ, is_full
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.texts import StoredText, stored_texts
from turnlog.projections.text.terms import date_terms, index_terms, terms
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
ASIDE = 2**62
_WITH_TEXT = (
    *(e.MessageAdded, e.ConversationRenamed, e.PromptChanged, e.MetadataChanged, e.SkillLoaded),
    *(e.HistorySummarized, e.TurnGuided, e.MessageModerated, e.PromptPatched),
)
_TYPES_WITH_TEXT = tuple(kind.type for kind in _WITH_TEXT)
_SHOWN = ("text", "tool_result", "tool_call")
_NAMES = ("speaker", "member", "key")
_BESIDE_CONTENT = frozenset(e.MessageAdded.erasable[0]) - {"content", *_NAMES}
_CHARS_INDEXED = 1_000_000


def first_id(number: int, seq: int = 0) -> int:
    return (number << _SEQ_BITS | min(seq, _LAST_INDEXED_SEQ)) << _SIZE_BITS


def last_id(number: int, seq: int = LAST_SEQ) -> int:
    return first_id(number, seq) + _LARGEST_SIZE


def unpack(id: int) -> tuple[int, int]:
    """The stream's number and the seq."""
    return id % ASIDE >> (_SEQ_BITS + _SIZE_BITS), id >> _SIZE_BITS & _LAST_INDEXED_SEQ


def size_class(id: int) -> int:
    """The message has about 2 ** (class / 2 + 2) tokens."""
    return id & _LARGEST_SIZE


def texts_aside(event: e.Event) -> list[StoredText]:
    """An event's text, without what the history shows of it."""
    if not isinstance(event, e.MessageAdded):
        return [] if isinstance(event, e.ConversationRenamed) else list(stored_texts(event))
    is_plain = type(event.content) is str and event.model_fields_set.isdisjoint(_BESIDE_CONTENT)
    if is_plain and event.usable:
        return []
    left_out = (*_NAMES, *_SHOWN) if event.usable else _NAMES
    return [stored for stored in stored_texts(event) if stored.place not in left_out]


class Index(View):
    name = "search"
    version = 3
    built_in = True
    starts_over_after_purge = False
    indexes_text = True
    tables: ClassVar = {
        "search_streams": Table(
            {"number": int, "owner": str, "through": int, "messages": int, "deleted": int},
            indexes=[["number"], ["owner"]],
        ),
        "search_forks": Table({"ancestor": str, "through": int}, ["ancestor"], [["ancestor"]]),
    }
    events = (e.ConversationStarted, e.ConversationReidentified, *_WITH_TEXT)

    def __init__(self, journal: Journal, store: ViewStore) -> None:
        self.journal, self.store = journal, store

    def select(self, changes: list[Change]) -> Iterable[Change]:
        return newest_of_each(changes)

    def apply(self, change: Change) -> None:
        while self.extend(change.db, change.stream, change.row.seq):
            pass
        if change.row.type == e.ConversationReidentified.type:
            change.put("search_streams", owner=_owner(change.head))

    def forget(self, change: Change) -> None:
        """A deleted conversation stays indexed: its forks show it, and a purge must find it."""
        db, stream = change.db, change.stream
        number, _, _ = self._mark(db, stream)
        if not isinstance(purge := change.event, e.EventsPurged):
            change.put("search_streams", deleted=1)
            return
        removed = 0
        for first, last in [(0, LAST_SEQ)] if purge.whole else _runs(purge.events):
            low, high = first_id(number, first), last_id(number, last)
            removed += self.store.remove_terms(db, low, high)
            self.store.remove_terms(db, ASIDE + low, ASIDE + high)
        change.add("search_streams", messages=-removed)
        change.put("search_streams", owner=_owner(change.head))

    def extend(self, db: Database, stream: str, through: int, ahead: int = 0) -> bool:
        """If a stream is not indexed `through` a seq, index a page, reading as far as `ahead`.

        Returns whether there may be more to do.
        """
        number, done, total = self._mark(db, stream)
        if done >= through:
            return False
        store, end = self.journal.store, max(through, ahead)
        rows = store.read(stream, done, end, _BATCH, _TYPES_WITH_TEXT)
        shown, aside = [], []
        for event in Lineage(store, stream, None).decode_sound(rows):
            id = first_id(number, event.seq)
            if found := _terms_shown(event):
                tokens = event.tokens if isinstance(event, e.MessageAdded) else 0
                size = min(max(round(2 * log2(tokens + 1)) - 4, 0), _LARGEST_SIZE)
                shown.append((id + size, " ".join(sorted(found))))
            texts = texts_aside(event)
            if found := {term for _, text in texts for term in index_terms(text[:_CHARS_INDEXED])}:
                aside.append((ASIDE + id, " ".join(sorted(found))))
        self.store.add_terms(db, shown + aside)
        has_more = is_full(rows, _BATCH)
        db.execute(
            "UPDATE search_streams SET through = ?, messages = ? WHERE stream = ?",
            [rows[-1][0] if has_more else end, total + len(shown), stream],
        )
        return has_more

    def _mark(self, db: Database, stream: str) -> tuple[int, int, int]:
        if mark := read_mark(db, stream):
            return mark
        started = e.ConversationStarted(seq=1, at=0)
        with suppress(DamagedEvent):
            started = read_start(self.journal.store, stream)
        owner = started.user if started.name else _owner(self.journal.peek(stream))
        number = db.execute("SELECT COALESCE(MAX(number), 0) + 1 FROM search_streams")[0][0]
        db.execute(
            "INSERT INTO search_streams (stream, number, owner, through, messages, deleted) "
            "VALUES (?, ?, ?, 0, 0, 0)",
            [stream, number, owner],
        )
        db.execute_many(
            "INSERT INTO search_forks (stream, ancestor, through) VALUES (?, ?, ?)",
            [(stream, *inherited) for inherited in started.ancestry],
        )
        return number, 0, 0


def texts_shown(event: e.Event) -> list[StoredText]:
    """A title, or a message's text and then its calls."""
    if isinstance(event, e.ConversationRenamed):
        return [StoredText("title", event.title)]
    if not (isinstance(event, e.MessageAdded) and event.usable):
        return []
    texts = [StoredText("text", event.text)]
    if event.tool_calls:
        calls = [text for place, text in stored_texts(event) if place == "tool_call"]
        texts.append(StoredText("tool_call", "\n".join([event.text, *calls])))
    return texts


def _terms_shown(event: e.Event) -> set[str]:
    texts = texts_shown(event)
    found = index_terms(texts[-1].text[:_CHARS_INDEXED]) if texts else set()
    if found and isinstance(event, e.MessageAdded):
        found.update(terms(event.speaker) if event.speaker else (), date_terms(event.time))
    return found


def _owner(conversation: ConversationAt) -> str | None:
    with suppress(DamagedEvent):
        return conversation.started.user
    return None


def _runs(seqs: Iterable[int]) -> list[e.Span]:
    runs: list[e.Span] = []
    for seq in seqs:
        first = runs.pop()[0] if runs and runs[-1][1] + 1 == seq else seq
        runs.append((first, seq))
    return runs


def read_mark(db: Database, stream: str) -> tuple[int, int, int] | None:
    """A stream's number, the seq that it is indexed through, and how many messages that is."""
    rows = db.execute(
        "SELECT number, through, messages FROM search_streams WHERE stream = ?", [stream]
    )
    return (rows[0][0], rows[0][1], rows[0][2]) if rows else None


def ranges_of(
    views: Views, conversation: ConversationAt, after: int, before: int
) -> tuple[list[e.Span], int]:
    """The ids of a conversation's stored messages between two seqs, newest range first, and
    about how many messages they hold. Indexes what is missing."""
    index, stored = Index(views.journal, views.store), conversation.stored_seq
    ranges, messages = [], 0
    for stream, low, high in reversed(conversation.lineage.segments):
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
