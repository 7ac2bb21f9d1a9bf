"""The history, search, and the commands that act on one message."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query
from pydantic import AwareDatetime

import turnlog
from turnlog.adapters.server import bodies, schemas
from turnlog.adapters.server.access import (
    OPERATOR_ONLY,
    Chat,
    TheLog,
    Who,
    require_operator,
    shown_message,
    whose,
)
from turnlog.adapters.server.limits import PageSize, Seq
from turnlog.adapters.server.markdown import markdown_tree
from turnlog.adapters.server.responses import Json
from turnlog.adapters.server.tokens import Caller
from turnlog.adapters.server.visibility import is_hit_shown, is_shown, message_for, summary_for
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.parts import Role

router = APIRouter(tags=["Messages"])

IdempotencyKey = Annotated[str | None, Header(description="A retry with this key writes once.")]


async def _with_hidden(
    caller: Who, all: Annotated[bool, Query(description="Operator only: hidden hits too.")] = False
) -> bool:
    if all:
        require_operator(caller, "search what is hidden")
    return all


WithHidden = Annotated[bool, Depends(_with_hidden)]


@router.get("/conversations/{id}/messages", response_model=list[schemas.Message])
def history(
    chat: Chat,
    caller: Who,
    limit: PageSize = 50,
    before: Seq | None = None,
    after: Seq | None = None,
    markdown: bool = False,
) -> Json:
    """Oldest first: the newest ones `before` a seq or, given `after` (0 for the start), the first
    ones after it. A page shorter than `limit` is the last. Of a damaged conversation it is the
    good part, and the header `Turnlog-Stops-At` has the seq of the damage."""
    headers: dict[str, str] = {}
    while True:
        try:
            page = _page(chat, caller, limit, before, after)
        except turnlog.DamagedEvent as damage:
            if before is not None and before <= damage.seq:
                raise
            before, headers = damage.seq, {"Turnlog-Stops-At": str(damage.seq)}
        else:
            return Json([message_for(caller, message, markdown) for message in page], 200, headers)


def _page(
    chat: turnlog.Conversation, caller: Caller, limit: int, before: int | None, after: int | None
) -> list[turnlog.MessageAdded]:
    page: list[turnlog.MessageAdded] = []
    while wanted := limit - len(page):  # until what is hidden has been made up for
        found = chat.history(wanted, before=before, after=after)
        shown = [message for message in found if is_shown(message, caller)]
        page = shown + page if after is None else page + shown
        if len(found) < wanted:
            break
        before, after = (found[0].seq, None) if after is None else (before, found[-1].seq)
    return page


@router.post(
    "/conversations/{id}/messages",
    status_code=201,
    response_model=list[schemas.Message],
    dependencies=[OPERATOR_ONLY],
)
def extend(
    chat: Chat, caller: Who, body: bodies.Messages, idempotency_key: IdempotencyKey = None
) -> Json:
    """Operator only. Add messages, all or none, with no model or moderator."""
    added = chat.extend(body.messages, key=idempotency_key, expect=body.expect)
    return Json([message_for(caller, message) for message in added], 201)


@router.get("/conversations/{id}/messages/{seq}", response_model=schemas.Message)
def message(chat: Chat, caller: Who, seq: Seq, markdown: bool = False) -> Json:
    """One message of the history."""
    return Json(message_for(caller, shown_message(chat, seq, caller), markdown))


@router.post(
    "/conversations/{id}/messages/{seq}/edit", status_code=201, response_model=schemas.Message
)
def edit(chat: Chat, caller: Who, seq: Seq, body: bodies.Text) -> Json:
    """Withdraw a message and all after it, and add its new wording. `regenerate` answers it."""
    if shown_message(chat, seq, caller).role != "user":
        require_operator(caller, "edit a reply")
    if not body.text.strip():
        raise turnlog.InvalidInput("the message is empty")
    return Json(message_for(caller, chat.edit(seq, body.text)), 201)


@router.post("/conversations/{id}/messages/{seq}/retract", status_code=204)
def retract(chat: Chat, caller: Who, seq: Seq) -> None:
    """Take it out of the history, the context and search. The record keeps it."""
    chat.retract(shown_message(chat, seq, caller).seq)


@router.post("/conversations/{id}/messages/{seq}/pin", status_code=204)
def pin(chat: Chat, caller: Who, seq: Seq) -> None:
    """Keep it in the context, whatever is compacted."""
    chat.pin(shown_message(chat, seq, caller).seq)


@router.post("/conversations/{id}/messages/{seq}/unpin", status_code=204)
def unpin(chat: Chat, caller: Who, seq: Seq) -> None:
    """Let it be compacted again."""
    chat.unpin(shown_message(chat, seq, caller).seq)


@router.get("/conversations/{id}/summaries", response_model=list[schemas.Summary])
def summaries(chat: Chat, caller: Who, after: Seq = 0, through: Seq | None = None) -> Json:
    """Where history was compacted: the summaries that end between two seqs, oldest first."""
    return Json([summary_for(caller, summary) for summary in chat.summaries(after, through)])


@router.get("/search", response_model=list[turnlog.Hit])
def search(
    log: TheLog,
    caller: Who,
    query: str,
    all: WithHidden,
    limit: PageSize = 20,
    user: str | None = None,
    role: Role | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
) -> Json:
    """Messages and titles with every word of the query, best first. For the operator, the header
    `Turnlog-Left-Out` counts the hidden hits."""
    user = whose(caller, user)
    hits = log.search(query, limit, user=user, role=role, since=since, until=until, all=all)
    return _hits(hits, caller)


@router.get("/conversations/{id}/search", response_model=list[turnlog.Hit])
def search_conversation(
    chat: Chat,
    caller: Who,
    query: str,
    all: WithHidden,
    limit: PageSize = 20,
    role: Role | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
) -> Json:
    """The same, in one conversation."""
    return _hits(chat.search(query, limit, role=role, since=since, until=until, all=all), caller)


@router.post("/markdown", response_model=schemas.Markdown)
def render_markdown(body: bodies.Text) -> Json:
    """A text as a tree of nodes, with no HTML, no images, and only web and mail links."""
    return Json({"markdown": markdown_tree(clean_text(body.text))})


def _hits(hits: turnlog.Hits, caller: Caller) -> Json:
    headers = {"Turnlog-Left-Out": str(hits.left_out)} if caller.is_operator else {}
    return Json([hit for hit in hits if is_hit_shown(hit, caller)], 200, headers)
