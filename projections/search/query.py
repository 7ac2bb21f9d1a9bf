"""Finding messages in any conversation, and for an operator, the text that no history shows."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

from turnlog.engine.decide.reference import conversation_id
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.store import LAST_SEQ
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.limits import whole_numbers
from turnlog.engine.model.texts import StoredText
from turnlog.projections.history import title
from turnlog.projections.search.asked import Filters, Query
from turnlog.projections.search.index import (
    ASIDE,
    Index,
    first_id,
    last_id,
    texts_aside,
    texts_shown,
    unpack,
)
from turnlog.projections.views import Database, Views

_RANKED_FOR_A_PAGE = 500
_FORKS_TRIED = 16
_EVENTS_A_READ = 16

_PLACES = {
    e.PromptChanged.type: "prompt",
    e.PromptPatched.type: "prompt",
    e.MetadataChanged.type: "metadata",
    e.SkillLoaded.type: "skill",
    e.HistorySummarized.type: "summary",
    e.TurnGuided.type: "guidance",
    e.MessageModerated.type: "verdict",
}


@dataclass(frozen=True, slots=True)
class Hit:
    """`id` and `title` are the conversation's. `role` is empty where the event is no message.

    The words are in the `place`: a message's `text`, a `tool_call`, the `title`, or one that no
    history shows. `hidden` says why a plain search leaves it out: it is `deleted`, `withdrawn` or
    `rejected`, or in a place such as the `citations` or the `prompt`.
    """

    id: str
    title: str
    seq: int
    role: str
    time: datetime
    snippet: str
    score: float
    hidden: str | None = None
    place: str = "text"


class Hits(list[Hit]):
    """`left_out` counts the hidden hits that the list does not have."""

    left_out = 0


class _Match(NamedTuple):
    """Only what a hit needs, since the events could be too large to hold."""

    score: float
    at: int
    seq: int
    stream: str
    role: str
    snippet: str
    hidden: str | None
    place: str
    is_whole: bool


def search(
    views: Views,
    text: str,
    filters: Filters,
    within: ConversationAt | None,
    limit: int | None,
    with_hidden: bool,
) -> Hits:
    """What has every word of the query, best first: whole words, and then parts of words.

    With a `limit`, the best of the 500 newest matches, or of ten times the limit if that is more.
    """
    query, filters = Query(text), filters.checked()
    whole_numbers(limit=limit)
    if not query.terms:
        return Hits()
    return views.read(
        Index(views.journal, views.store),
        lambda db: _Search(views, db, query, filters, within, with_hidden).hits(limit),
    )


class _Search:
    def __init__(
        self,
        views: Views,
        db: Database,
        query: Query,
        filters: Filters,
        within: ConversationAt | None,
        with_hidden: bool,
    ) -> None:
        self._views, self._db, self._query, self._filters = views, db, query, filters
        self._within, self._with_hidden = within, with_hidden
        self._labels: dict[str, tuple[str, str]] = {}
        self._left_out = 0
        self._is_whole = True
        self._seen: set[int] = set()

    def hits(self, limit: int | None) -> Hits:
        most = None if limit is None else max(_RANKED_FOR_A_PAGE, 10 * limit)
        matches = self._newest(most)
        if (limit is None or len(matches) < limit) and self._query.prefixes != self._query.terms:
            self._is_whole = False
            matches += self._newest(most)
        matches.sort(key=lambda match: (not match.is_whole, -match.score, -match.at, -match.seq))
        hits = Hits(map(self._hit, matches[:limit]))
        hits.left_out = self._left_out
        return hits

    def _newest(self, most: int | None) -> list[_Match]:
        matches = list(islice(self._matches(0), most))
        if self._with_hidden or self._filters.reads_events:
            return [*matches, *islice(self._matches(ASIDE), most)]
        self._left_out += sum(1 for _ in islice(self._places(ASIDE), most))
        return matches

    def _hit(self, match: _Match) -> Hit:
        if match.stream not in self._labels:
            self._labels[match.stream] = _label(self._views.journal.peek(match.stream))
        id, its_title = self._labels[match.stream]
        time = e.to_datetime(match.at)
        found = (match.snippet, match.score, match.hidden, match.place)
        return Hit(id, its_title, match.seq, match.role, time, *found)

    def _places(self, offset: int) -> Iterator[tuple[int, int]]:
        """The stream's number and the seq of each id that has the terms, newest first."""
        find = self._views.store.find_terms
        asked = self._query.terms if self._is_whole else self._query.prefixes
        for first, last in _ranges(self._db, self._filters.user, self._within):
            first, last = first + offset, last + offset
            while ids := find(self._db, asked, first, last, _RANKED_FOR_A_PAGE):
                yield from map(unpack, [id for id in ids if id not in self._seen])
                self._seen.update(ids)
                if len(ids) < _RANKED_FOR_A_PAGE:
                    break
                last = ids[-1] - 1

    def _matches(self, offset: int) -> Iterator[_Match]:
        for number, found in groupby(self._places(offset), itemgetter(0)):
            sql = "SELECT stream, deleted FROM search_streams WHERE number = ?"
            stream, deleted = self._db.execute(sql, [number])[0]
            while seqs := {seq for _, seq in islice(found, _RANKED_FOR_A_PAGE)}:
                try:
                    if offset != ASIDE:
                        yield from self._take_shown(stream, deleted, seqs)
                    hidden = self._hidden(stream, seqs, is_aside=offset == ASIDE) if seqs else ()
                    if self._with_hidden:
                        yield from hidden
                    else:
                        is_read = self._filters.reads_events
                        self._left_out += sum(1 for _ in hidden) if is_read else len(seqs)
                except DamagedEvent as damage:
                    warnings.warn(f"the search is incomplete: {damage}", stacklevel=1)

    def _take_shown(self, stream: str, deleted: bool, seqs: set[int]) -> Iterator[_Match]:
        """Takes out of `seqs` those that some history shows."""
        for conversation, through in self._holders(stream, deleted):
            withdrawn = Withdrawn(conversation, min(seqs))
            shown = [seq for seq in seqs if seq <= through and seq not in withdrawn]
            seqs.difference_update(shown)
            if self._filters.user in (None, conversation.started.user):
                for event in filter(self._filters.allow, _events(conversation, shown)):
                    if (
                        isinstance(event, e.ConversationRenamed)
                        and event.seq != conversation.state.title
                    ):
                        seqs.add(event.seq)
                    elif found := self._shown(event):
                        yield self._match(conversation, event, found, None)
            if not seqs:
                return

    def _holders(self, stream: str, deleted: bool) -> Iterator[tuple[ConversationAt, int]]:
        """Who may show a stream's messages, and through which seq: itself, and then its forks."""
        if self._within:
            yield self._within, LAST_SEQ
            return
        if not deleted:
            yield self._views.journal.peek(stream), LAST_SEQ
        for fork, through in self._db.execute(
            "SELECT f.stream, f.through FROM search_forks f JOIN search_streams s USING (stream) "
            "WHERE ancestor = ? AND deleted = 0 ORDER BY 2 DESC, 1 LIMIT ?",
            [stream, _FORKS_TRIED],
        ):
            yield self._views.journal.peek(fork), through

    def _hidden(self, stream: str, seqs: set[int], is_aside: bool) -> Iterator[_Match]:
        conversation = self._within or self._views.journal.peek(stream)
        for event in filter(self._filters.allow, _events(conversation, list(seqs))):
            gone = "deleted" if conversation.state.deleted else None
            if is_aside and (texts := texts_aside(event)):
                place, text = max(texts, key=lambda stored: self._query.words_in(stored.text))
                if isinstance(event, e.MessageAdded) and event.status == "rejected":
                    place = "rejected"
                place = _PLACES.get(event.type, place)
                yield self._match(conversation, event, StoredText(place, text), gone or place)
            elif found := self._shown(event):
                why = gone or ("title" if found.place == "title" else "withdrawn")
                yield self._match(conversation, event, found, why)

    def _shown(self, event: e.Event) -> StoredText | None:
        """The first of its texts that has the words. The index also has its speaker's name."""
        texts, query = texts_shown(event), self._query
        if len(texts) == 1 and self._is_whole and not getattr(event, "speaker", None):
            return texts[0]
        return next(
            (found for found in texts if query.words_in(found.text) == len(query.terms)), None
        )

    def _match(
        self, conversation: ConversationAt, event: e.Event, found: StoredText, hidden: str | None
    ) -> _Match:
        role = event.role if isinstance(event, e.MessageAdded) else ""
        score, snippet = (
            self._query.score(found.text, self._is_whole),
            self._query.snippet(found.text),
        )
        where = (event.at, event.seq, conversation.stream)
        return _Match(score, *where, role, snippet, hidden, found.place, self._is_whole)


def _label(conversation: ConversationAt) -> tuple[str, str]:
    try:
        started = conversation.started
    except DamagedEvent:
        return conversation.label, title(conversation)
    return conversation_id(conversation.lineage.store, started.name, started.generation), title(
        conversation
    )


def _events(conversation: ConversationAt, seqs: list[int]) -> Iterator[e.Event]:
    """Newest first, a few at a time. It warns of a damaged one, and goes on."""
    seqs = sorted(seqs, reverse=True)
    for start in range(0, len(seqs), _EVENTS_A_READ):
        some = seqs[start : start + _EVENTS_A_READ]
        found = {seq: conversation.in_memory(seq) for seq in some}
        yield from filter(None, found.values())
        rows = conversation.lineage.rows_at([seq for seq in some if not found[seq]])
        yield from conversation.lineage.decode_sound(rows.values())


def _ranges(
    db: Database, user: str | None, within: ConversationAt | None
) -> Iterable[tuple[int, int]]:
    if within:
        sql = "SELECT number FROM search_streams WHERE stream = ?"
        return [
            (first_id(number, after + 1), last_id(number, through))
            for stream, after, through in reversed(within.lineage.segments)
            for (number,) in db.execute(sql, [stream])
        ]
    if user is None:
        return [(0, ASIDE - 1)]
    sql = """
        SELECT number FROM search_streams WHERE owner = ? UNION
        SELECT a.number FROM search_streams s JOIN search_forks f ON f.stream = s.stream
        JOIN search_streams a ON a.stream = f.ancestor WHERE s.owner = ? ORDER BY 1 DESC
    """
    return [(first_id(n), last_id(n, LAST_SEQ)) for (n,) in db.execute(sql, [user, user])]
