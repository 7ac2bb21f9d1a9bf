"""The record, for the operator alone: what the model saw or would see, usage, and erasure."""

from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

import turnlog
from turnlog.adapters import shapes
from turnlog.adapters.server import bodies, schemas
from turnlog.adapters.server.access import OPERATOR_ONLY, Chat, Record, TheLog
from turnlog.adapters.server.limits import PageSize, Seq
from turnlog.adapters.server.responses import Json
from turnlog.engine.model import events as e
from turnlog.engine.purge.run import Purged
from turnlog.projections.usage import UsageRow

router = APIRouter(tags=["Record (operator only)"], dependencies=[OPERATOR_ONLY])

_ANSWERS = (e.MessageAdded, e.HistorySummarized, e.ResponseRecorded)
_ANSWER_WITHIN = 16
"""How many messages may come between a request and its answer."""


@router.get("/conversations/{id}/context", response_model=schemas.Context)
def context(chat: Chat, at: Seq | None = None) -> Json:
    """What the model would see now, or `at` a seq."""
    return Json(shapes.context_shape(chat.context(at=at)))


@router.post("/conversations/{id}/context", response_model=schemas.Context)
def preview(chat: Chat, body: bodies.Preview) -> Json:
    """The same, with a next message. It calls no model and writes nothing."""
    return Json(shapes.context_shape(chat.context(body.text, quote=body.quote, at=body.at)))


@router.get("/conversations/{id}/events", response_model=list[schemas.Event])
def events(chat: Record, limit: PageSize = 200, after: Seq = 0) -> Json:
    """The raw record, after a seq."""
    return Json([shapes.event_shape(event) for event in islice(chat.events(after), limit)])


@router.get("/conversations/{id}/requests", response_model=list[schemas.Request])
def requests(chat: Record, limit: PageSize = 200, after: Seq = 0) -> Json:
    """Its requests to models, from number `after` + 1."""
    return Json([_with_answer(chat, request) for request in chat.requests(limit, after=after)])


@router.get("/conversations/{id}/requests/{n}", response_model=schemas.Audit)
def audit(chat: Record, n: Seq, limit: PageSize = 200, before: Seq | None = None) -> Json:
    """One request, and what it did with the newest `limit` messages `before` a seq."""
    return _explained(chat.audit(n), limit, before)


@router.get("/conversations/{id}/messages/{seq}/audit", response_model=schemas.Audit)
def audit_reply(chat: Record, seq: Seq, limit: PageSize = 200, before: Seq | None = None) -> Json:
    """The same, for the request that produced a reply."""
    return _explained(chat.audit(reply=seq), limit, before)


@router.get(
    "/conversations/{id}/requests/{n}/raw",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def raw(chat: Record, n: Seq) -> Response:
    """Its exact bytes. They are JSON, unless a purge has left a hole."""
    found = chat.audit(n)
    verified = {"Turnlog-Verified": str(found.verified).lower()}
    return Response(found.body, media_type="text/plain", headers=verified)


@router.get("/conversations/{id}/requests/{n}/diff", response_model=schemas.Diff)
def diff(chat: Record, n: Seq) -> Json:
    """What changed since the request before, of the same purpose."""
    return Json(shapes.diff_shape(chat.audit(n).diff()))


@router.get("/usage", response_model=list[UsageRow])
def usage(
    log: TheLog,
    by: Annotated[list[Literal["day", "model", "user"]] | None, Query()] = None,
    user: str | None = None,
) -> Json:
    """Tokens, latency, interrupts and failures: by day and model, unless told."""
    return Json(log.usage(by, user=user) if by else log.usage(user=user))


@router.post("/purge", response_model=Purged)
def purge(log: TheLog, body: bodies.Purge) -> Json:
    """Erase for good a conversation, a message, a user's, a text wherever it is, or the old."""
    return Json(log.purge(**body.model_dump()))


def _with_answer(chat: turnlog.Conversation, request: e.RequestRecorded) -> dict[str, Any]:
    compacted = (last for _, last, fate in request.account if fate in ("truncated", "summarized"))
    shape = shapes.request_shape(request) | {"reply": None, "usage": None}
    shape |= {"summary": request.summary, "floor": max(compacted, default=0)}
    for answer in islice(chat.events(request.seq, of=_ANSWERS), _ANSWER_WITHIN):
        if isinstance(answer, _ANSWERS) and answer.request == request.seq:
            reply = answer.seq if isinstance(answer, e.MessageAdded) else None
            return shape | {"reply": reply, "usage": answer.usage}
    return shape


def _explained(found: turnlog.Audit, limit: int, before: int | None) -> Json:
    account = found.account(limit, before)
    earlier = found.reached_back(account[0].message.seq) if account else []
    reached_back = [shapes.accounted_shape(accounted) for accounted in earlier]
    more = {"reached_back": reached_back, "question": found.event.question}
    return Json(shapes.audit_shape(found, account) | more)
