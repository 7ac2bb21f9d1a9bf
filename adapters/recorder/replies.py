"""Finding a call's conversation through a reply in its history that the gateway recorded."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import ClassVar, NamedTuple
from urllib.parse import quote

import orjson

from turnlog.engine.align.keys import MatchKey, match_key
from turnlog.engine.model import events as e
from turnlog.projections.views import Change, Database, Table, View, Views

_MOST_REPLIES_TRIED = 32


Caller = tuple[str | None, bool]
"""A user, and whether they call with a token of their own."""


def own_space(user: str) -> str:
    """How the ids start that a user's token reaches.

    Kept to these, a user can neither probe for the operator's ids nor write in their conversations.
    """
    return f"@{quote(user, safe='')}/"


class GatewayReplies(View):
    """Two digests for each reply: of it alone, and with its question. Both take in the caller."""

    name = "gateway_replies"
    version = 2
    built_in = True
    tables: ClassVar = {
        "gateway_replies": Table({"digest": str, "seq": int}, ["digest"], [["digest"]])
    }
    events = (e.ResponseRecorded,)

    def apply(self, change: Change) -> None:
        conversation, seq = (
            change.head,
            change.row.seq - 1,
        )  # a reply is recorded just before its response
        reply = next(conversation.oldest(e.MessageAdded, seq - 1, seq), None)
        if not (reply and reply.request and reply.content):
            return
        asked = conversation.event(reply.request, e.RequestRecorded).question
        question = match_key(conversation.event(asked, e.MessageAdded)) if asked else None
        user = conversation.started.user
        caller = (user, user is not None and conversation.started.name.startswith(own_space(user)))
        for digest in _digests(caller, question, match_key(reply)):
            change.put("gateway_replies", {"digest": digest}, seq=reply.seq)


class Candidate(NamedTuple):
    """The only conversation with one of the sent replies, and that reply's seq there.

    `newest` is the index of the newest sent reply that any conversation has.
    """

    stream: str
    seq: int
    newest: int


def find_candidate(views: Views, caller: Caller, sent: Sequence[MatchKey]) -> Candidate | None:
    def search(db: Database) -> Candidate | None:
        newest = 0
        for n, question in islice(_replies(sent), _MOST_REPLIES_TRIED):
            for digest in _digests(caller, question, sent[n]):
                sql = "SELECT stream, seq FROM gateway_replies WHERE digest = ? LIMIT 2"
                if rows := db.execute(sql, [digest]):
                    newest = newest or n
                    if len(rows) == 1:
                        return Candidate(rows[0][0], rows[0][1], newest)
                    break
        return None

    candidate: Candidate | None = (
        views.read(GatewayReplies(), search) if any(_replies(sent)) else None
    )
    return candidate


def _replies(sent: Sequence[MatchKey]) -> Iterator[tuple[int, MatchKey | None]]:
    """Newest first: each reply's index, and its question."""
    for n in range(len(sent) - 1, -1, -1):
        if sent[n].role == "assistant":
            yield n, next((sent[m] for m in range(n, -1, -1) if sent[m].role == "user"), None)


def _digests(caller: Caller, question: MatchKey | None, reply: MatchKey) -> list[str]:
    """The more telling one first."""
    keys = [(caller, *question, *reply), (caller, *reply)] if question else [(caller, *reply)]
    return [sha256(orjson.dumps(key)).hexdigest()[:32] for key in keys]
