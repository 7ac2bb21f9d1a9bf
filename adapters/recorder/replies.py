"""Finding a call's conversation through a recorded reply that it sends again, or names."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import orjson

from turnlog.adapters.recorder.caller import is_in_own_space
from turnlog.adapters.recorder.request import ClientRequest
from turnlog.engine.align.keys import MatchKey, match_key
from turnlog.engine.align.known import last_keys
from turnlog.engine.model import events as e
from turnlog.engine.model.limits import clean_text
from turnlog.projections.views import Change, Database, Table, View, Views

_MOST_REPLIES_TRIED = 32
_MOST_WAITING_TRIED = 300
_KEYS_OF_AN_ENDING = 300

Owner = tuple[str | None, bool]
"""A user, and whether they call with a token of their own."""


def id_digest(id: str) -> str:
    """The log keeps this, since whoever has a response's id can ask the provider for its text."""
    return sha256(clean_text(id).encode()).hexdigest()[:20]


class GatewayReplies(View):
    """Each reply is found by a digest of it alone, by one of it with its question, and by its ids.

    A conversation is also found by how it ends, with its prompt and without. All digests of text
    take in the owner.
    """

    name = "gateway_replies"
    version = 3
    built_in = True
    tables: ClassVar = {
        "gateway_replies": Table({"digest": str, "seq": int}, ["digest"], [["digest"]]),
        "gateway_endings": Table(
            {"with_prompt": int, "digest": str, "position": int},
            ["with_prompt"],
            [["digest", "position"]],
        ),
    }
    events = (e.ResponseRecorded,)

    def apply(self, change: Change) -> None:
        response, conversation = change.event, change.head
        assert isinstance(response, e.ResponseRecorded)
        if not response.is_raw:
            return
        messages = conversation.newest(e.MessageAdded, response.request, response.seq)
        reply = next((m for m in islice(messages, 1) if m.request == response.request), None)
        for id in response.ids:
            change.put("gateway_replies", {"digest": id}, seq=reply.seq if reply else 0)
        if reply is None or reply.erased:
            return
        owner = (conversation.started.user, is_in_own_space(conversation.started))
        ending = last_keys(conversation, reply.seq, 2)
        if reply.content:
            asked = conversation.event(reply.request, e.RequestRecorded).question
            question = match_key([conversation.event(asked, e.MessageAdded)]) if asked else None
            # A reply that went on from a prefill may come back with it or without.
            for key in {match_key([reply]), *ending[-1:] * (reply.status == "completed")}:
                for digest in _reply_digests(owner, question, key):
                    change.put("gateway_replies", {"digest": digest}, seq=reply.seq)
        if reply.request == conversation.state.request:
            for n, digest in enumerate(ending_digests(owner, conversation.prompt, ending)):
                row: dict[str, Any] = {"digest": digest, "position": change.row.position}
                change.put("gateway_endings", {"with_prompt": 1 - n}, **row)


class Candidate(NamedTuple):
    """A conversation that a call may belong to.

    If it is the only one with one of the sent replies, that is at `seq`, and `newest` is the index
    of the newest sent reply that any conversation has. With no `seq`, it only ends alike.
    """

    stream: str
    seq: int = 0
    newest: int = 0


def ending_digests(owner: Owner, prompt: str | None, keys: Sequence[MatchKey]) -> list[str]:
    """With the prompt, and without."""
    ending = [key[:] for key in keys[-2:]]
    return [_digest([owner, prompt or "", ending]), _digest([owner, ending])]


def endings_of(call: ClientRequest) -> list[Sequence[MatchKey]]:
    """How its conversation may end: on the whole call, which failed, or on its newest reply."""
    keys = [key for key in call.keys[-_KEYS_OF_AN_ENDING:] if key.role != "system"]
    reply = next((n for n in reversed(range(len(keys))) if keys[n].role == "assistant"), -1)
    return [found for found in (keys, keys[: reply + 1]) if found]


def find_candidates(views: Views, owner: Owner, call: ClientRequest) -> list[Candidate]:
    """The likeliest first."""

    def search(db: Database) -> list[Candidate]:
        sql = "SELECT stream FROM gateway_endings WHERE digest = ? ORDER BY position DESC LIMIT ?"
        streams = [
            stream
            for ending in endings_of(call)
            for digest in ending_digests(owner, call.prompt, ending)
            for (stream,) in db.execute(sql, [digest, _MOST_WAITING_TRIED])
        ]
        return [*map(Candidate, dict.fromkeys(streams)), *_the_only_one(db, owner, call.keys)]

    return views.read(GatewayReplies(), search)


def find_named(views: Views, id: str) -> list[Candidate]:
    """Where the reply with this id is. Its seq is 0 if it answered a side call."""
    sql = "SELECT stream, seq FROM gateway_replies WHERE digest = ? LIMIT ?"
    parameters = [id_digest(id), _MOST_REPLIES_TRIED]
    rows = views.read(GatewayReplies(), lambda db: db.execute(sql, parameters))
    return [Candidate(*row) for row in rows]


def _the_only_one(db: Database, owner: Owner, sent: Sequence[MatchKey]) -> list[Candidate]:
    newest = 0
    for n, question in islice(_replies(sent), _MOST_REPLIES_TRIED):
        for digest in _reply_digests(owner, question, sent[n]):
            sql = "SELECT stream, seq FROM gateway_replies WHERE digest = ? LIMIT 2"
            if rows := db.execute(sql, [digest]):
                newest = newest or n
                if len(rows) == 1:
                    return [Candidate(rows[0][0], rows[0][1], newest)]
                break
    return []


def _replies(sent: Sequence[MatchKey]) -> Iterator[tuple[int, MatchKey | None]]:
    """Newest first: each reply's index, and its question."""
    for n in range(len(sent) - 1, -1, -1):
        if sent[n].role == "assistant":
            yield n, next((sent[m] for m in range(n, -1, -1) if sent[m].role == "user"), None)


def _reply_digests(owner: Owner, question: MatchKey | None, reply: MatchKey) -> list[str]:
    """The more telling one first."""
    alone = _digest((owner, *reply))
    return [_digest((owner, *question, *reply)), alone] if question else [alone]


def _digest(value: Any) -> str:
    return sha256(orjson.dumps(value)).hexdigest()[:32]
