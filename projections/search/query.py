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
from turnlog.engine.model.errors import DamagedEvent, InvalidInput
from turnlog.engine.model.limits import MAX_NAME_CHARS, clean_text, whole_numbers
from turnlog.engine.model.texts import fold
from turnlog.projections.history import title
from turnlog.projections.search.index import ASIDE, Index, first_id, last_id, texts_aside, unpack
from turnlog.projections.search.terms import search_terms, terms
from turnlog.projections.views import Database, Views

_RANKED_FOR_A_PAGE = 500
_SNIPPET_CHARS = 120
_FORKS_TRIED = 16
_EVENTS_A_READ = 16

_PLACES = {
    e.ConversationRenamed.type: "title",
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

    `hidden` says why a plain search leaves it out: it is `deleted`, `withdrawn` or `rejected`, or
    its text is in a place such as a `tool_call`, the `citations` or the `title`.
    """

    id: str
    title: str
    seq: int
    role: str
    time: datetime
    snippet: str
    score: float
    hidden: str | None = None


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


def search(
    views: Views,
    query: str,
    user: str | None,
    within: ConversationAt | None,
    limit: int | None,
    with_hidden: bool,
) -> Hits:
    """What has every word of the query, best first.

    With a `limit`, the best of the 500 newest matches, or of ten times the limit if that is more.
    """
    query = clean_text(query, "the query")
    if len(query) > MAX_NAME_CHARS:
        raise InvalidInput(
            f"the query has {len(query):,} characters; the limit is {MAX_NAME_CHARS}"
        )
    whole_numbers(limit=limit)
    user = user and clean_text(user, "the user")
    if not search_terms(query):
        return Hits()
    return views.read(
        Index(views.journal, views.store),
        lambda db: _Search(views, db, query, user, within, with_hidden).hits(limit),
    )


class _Search:
    def __init__(
        self,
        views: Views,
        db: Database,
        query: str,
        user: str | None,
        within: ConversationAt | None,
        with_hidden: bool,
    ) -> None:
        self._views, self._db, self._query, self._asked = views, db, query, search_terms(query)
        self._user, self._within, self._with_hidden = user, within, with_hidden
        self._labels: dict[str, tuple[str, str]] = {}
        self._left_out = 0

    def hits(self, limit: int | None) -> Hits:
        most = None if limit is None else max(_RANKED_FOR_A_PAGE, 10 * limit)
        matches = list(islice(self._matches(0), most))
        if self._with_hidden:
            matches += islice(self._matches(ASIDE), most)
        else:
            self._left_out += sum(1 for _ in islice(self._places(ASIDE), most))
        matches.sort(key=lambda match: (-match.score, -match.at, -match.seq))
        hits = Hits(map(self._hit, matches[:limit]))
        hits.left_out = self._left_out
        return hits

    def _hit(self, match: _Match) -> Hit:
        if match.stream not in self._labels:
            self._labels[match.stream] = _label(self._views.journal.peek(match.stream))
        id, its_title = self._labels[match.stream]
        time = e.to_datetime(match.at)
        return Hit(
            id, its_title, match.seq, match.role, time, match.snippet, match.score, match.hidden
        )

    def _places(self, offset: int) -> Iterator[tuple[int, int]]:
        """The stream's number and the seq of each id that has the terms, newest first."""
        find = self._views.store.find_terms
        for first, last in _ranges(self._db, self._user, self._within):
            first, last = first + offset, last + offset
            while ids := find(self._db, self._asked, first, last, _RANKED_FOR_A_PAGE):
                yield from map(unpack, ids)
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
                    if not self._with_hidden:
                        self._left_out += len(seqs)
                    elif seqs:
                        yield from self._hidden(stream, seqs, is_aside=offset == ASIDE)
                except DamagedEvent as damage:
                    warnings.warn(f"the search is incomplete: {damage}", stacklevel=1)

    def _take_shown(self, stream: str, deleted: bool, seqs: set[int]) -> Iterator[_Match]:
        """Takes out of `seqs` those that some history shows."""
        for conversation, through in self._holders(stream, deleted):
            withdrawn = Withdrawn(conversation, min(seqs))
            shown = [seq for seq in seqs if seq <= through and seq not in withdrawn]
            seqs.difference_update(shown)
            if self._user is None or conversation.started.user == self._user:
                for event in _events(conversation, shown):
                    if isinstance(event, e.MessageAdded) and self._is_said(event):
                        yield self._match(conversation, event, event.text, None)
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
        for event in _events(conversation, list(seqs)):
            gone = "deleted" if conversation.state.deleted else None
            if is_aside and (texts := texts_aside(event)):
                place, text = max(texts, key=lambda stored: self._shared(stored.text))
                if isinstance(event, e.MessageAdded) and event.status == "rejected":
                    place = "rejected"
                yield self._match(conversation, event, text, gone or _PLACES.get(event.type, place))
            elif isinstance(event, e.MessageAdded) and self._is_said(event):
                yield self._match(conversation, event, event.text, gone or "withdrawn")

    def _shared(self, text: str) -> int:
        return len(set(terms(text)).intersection(self._asked))

    def _is_said(self, message: e.MessageAdded) -> bool:
        """The index also has each speaker's name, for recall."""
        has_all = not message.speaker or self._shared(message.text) == len(self._asked)
        return message.usable and has_all

    def _match(
        self, conversation: ConversationAt, event: e.Event, text: str, hidden: str | None
    ) -> _Match:
        role = event.role if isinstance(event, e.MessageAdded) else ""
        score = _score(text, self._query, self._asked)
        snippet = _snippet(text, self._query, self._asked)
        return _Match(score, event.at, event.seq, conversation.stream, role, snippet, hidden)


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


def _score(text: str, query: str, asked: list[str]) -> float:
    """BM25's weighing of repeats against length, and more for the very phrase."""
    folded = fold(text[:20_000])
    length = 0.25 + 0.75 * len(folded.encode()) / 200
    repeats = [max(folded.count(term), 1) for term in asked]
    score = sum(2.2 * n / (n + 1.2 * length) for n in repeats) / len(asked)
    return round(score + 2 * (fold(query).strip() in folded), 3)


def _snippet(text: str, query: str, asked: list[str]) -> str:
    lower = text.lower()
    places = (lower.find(word) for word in (query.strip().lower(), *asked, asked[0][:-1]))
    start = max(next((place for place in places if place >= 0), 0) - _SNIPPET_CHARS // 3, 0)
    start = min(start, max(len(text) - _SNIPPET_CHARS, 0))
    end = start + _SNIPPET_CHARS
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
