"""Finding messages in any conversation."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice
from operator import itemgetter

from turnlog.engine.errors import DamagedEvent, InvalidInput
from turnlog.engine.events import MessageAdded
from turnlog.engine.handle import conversation_id
from turnlog.engine.limits import MAX_NAME_CHARS, clean_text, whole_numbers
from turnlog.engine.log.head import Head
from turnlog.engine.log.store import LAST_SEQ
from turnlog.engine.log.visible import Withdrawn
from turnlog.projections.history import title
from turnlog.projections.index import Index, first_id, last_id, unpack
from turnlog.projections.terms import fold, search_terms, terms
from turnlog.projections.views import Database, Views

_RANKED_FOR_A_PAGE = 500
_SNIPPET_CHARS = 120
_FORKS_TRIED = 16


@dataclass(frozen=True, slots=True)
class Hit:
    """`id` and `title` are the conversation's."""

    id: str
    title: str
    seq: int
    role: str
    time: datetime
    snippet: str
    score: float


def search(
    views: Views, query: str, user: str | None, within: Head | None, limit: int | None
) -> list[Hit]:
    """Messages that have every word of the query, best first.

    With a `limit`, the best of the 500 newest matches, or of ten times the limit if that is more.
    """
    query = clean_text(query, "the query")
    if len(query) > MAX_NAME_CHARS:
        raise InvalidInput(
            f"the query has {len(query):,} characters; the limit is {MAX_NAME_CHARS}"
        )
    whole_numbers(limit=limit)
    user = user and clean_text(user, "the user")
    asked = search_terms(query)
    if not asked:
        return []
    most = None if limit is None else max(_RANKED_FOR_A_PAGE, 10 * limit)

    def find(db: Database) -> list[Hit]:
        found = islice(_matches(views, db, asked, user, within), most)
        ranked = sorted(
            ((_score(message.text, query, asked), message, head) for head, message in found),
            key=lambda match: (-match[0], -match[1].at, -match[1].seq),
        )
        labels: dict[str, tuple[str, str]] = {}
        hits = []
        for score, message, head in ranked[:limit]:
            if (stream := head.lineage.stream) not in labels:
                id = conversation_id(views.journal, head.started.name, head.started.generation)
                labels[stream] = (id, title(head))
            text = _snippet(message.text, query, asked)
            hits.append(Hit(*labels[stream], message.seq, message.role, message.time, text, score))
        return hits

    return views.read(Index(views.journal, views.store), find)


def _matches(
    views: Views, db: Database, asked: list[str], user: str | None, within: Head | None
) -> Iterator[tuple[Head, MessageAdded]]:
    for number, found in groupby(_places(views, db, asked, user, within), itemgetter(0)):
        while seqs := {seq for _, seq in islice(found, _RANKED_FOR_A_PAGE)}:
            with suppress(DamagedEvent):  # the session list and `verify` report it
                for head, through in (
                    [(within, LAST_SEQ)] if within else _holders(views, db, number)
                ):
                    shown = list(_visible(head, [seq for seq in seqs if seq <= through]))
                    if user is None or head.started.user == user:
                        yield from ((head, message) for message in shown if _says(message, asked))
                    if not (seqs := seqs - {message.seq for message in shown}):
                        break


def _places(
    views: Views, db: Database, asked: list[str], user: str | None, within: Head | None
) -> Iterator[tuple[int, int]]:
    for first, last in _ranges(db, user, within):
        while ids := views.store.find_terms(db, asked, first, last, _RANKED_FOR_A_PAGE):
            yield from map(unpack, ids)
            if len(ids) < _RANKED_FOR_A_PAGE:
                break
            last = ids[-1] - 1


def _ranges(db: Database, user: str | None, within: Head | None) -> list[tuple[int, int]]:
    if within:
        sql = "SELECT number FROM search_streams WHERE stream = ?"
        return [
            (first_id(number, after + 1), last_id(number, through))
            for stream, after, through in reversed(within.lineage.segments)
            for (number,) in db.execute(sql, [stream])
        ]
    if user is None:
        return [(0, 2**63 - 1)]
    sql = """
        SELECT number FROM search_streams WHERE owner = ? UNION
        SELECT a.number FROM search_streams s JOIN search_forks f ON f.stream = s.stream
        JOIN search_streams a ON a.stream = f.ancestor WHERE s.owner = ? ORDER BY 1 DESC
    """
    return [(first_id(n), last_id(n, LAST_SEQ)) for (n,) in db.execute(sql, [user, user])]


def _holders(views: Views, db: Database, number: int) -> Iterator[tuple[Head, int]]:
    """Who may show a stream's messages, and through which seq: itself, and then its forks."""
    sql = "SELECT stream, deleted FROM search_streams WHERE number = ?"
    stream, deleted = db.execute(sql, [number])[0]
    if not deleted:
        yield views.journal.peek(stream), LAST_SEQ
    sql = "SELECT stream, through FROM search_forks WHERE ancestor = ? ORDER BY 2 DESC, 1 LIMIT ?"
    for fork, through in db.execute(sql, [stream, _FORKS_TRIED]):
        yield views.journal.peek(fork), through


def _visible(head: Head, seqs: list[int]) -> Iterator[MessageAdded]:
    withdrawn = Withdrawn(head, min(seqs, default=0))
    for event in head.events_at([seq for seq in seqs if seq not in withdrawn]).values():
        if isinstance(event, MessageAdded) and event.usable:
            yield event


def _says(message: MessageAdded, asked: list[str]) -> bool:
    """The index also has each speaker's name, for recall."""
    return not message.speaker or set(terms(message.text)).issuperset(asked)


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
