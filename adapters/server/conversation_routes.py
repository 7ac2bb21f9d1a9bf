"""Finding conversations, and the commands that act on a whole one."""

from typing import Any

from fastapi import APIRouter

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
from turnlog.adapters.server.recorded import running_turn
from turnlog.adapters.server.responses import Json
from turnlog.adapters.server.tokens import Caller

router = APIRouter(tags=["Conversations"])


@router.get("/conversations", response_model=list[turnlog.Session])
def list_conversations(
    log: TheLog,
    caller: Who,
    limit: PageSize = 50,
    before: Seq | None = None,
    user: str | None = None,
) -> Json:
    """Newest first. For the next page, give the last one's `position` as `before`."""
    return Json(log.sessions(limit, user=whose(caller, user), before=before))


@router.post("/conversations", status_code=201, response_model=schemas.Conversation)
def create(log: TheLog, caller: Who, body: bodies.NewConversation | None = None) -> Json:
    """Start a conversation. It is listed once it has a message."""
    body = body or bodies.NewConversation()
    _check_operator_fields(caller, id=body.id, system=body.system, metadata=body.metadata)
    user = whose(caller, body.user)
    chat = log.create(body.id, user=user, system=body.system, metadata=body.metadata)
    return Json(_detail(chat, caller), 201)


@router.get("/active", response_model=schemas.Conversation | None)
def active(log: TheLog, caller: Who, user: str | None = None) -> Json:
    """The open conversation that was last activated, started or written in, or null."""
    chat = log.active(whose(caller, user))
    return Json(chat and _detail(chat, caller))


@router.get("/conversations/{id}", response_model=schemas.Conversation)
def show(chat: Chat, caller: Who) -> Json:
    """Its title, size and running turn."""
    return Json(_detail(chat, caller))


@router.patch("/conversations/{id}", response_model=schemas.Conversation)
def change(chat: Chat, caller: Who, body: bodies.Changes) -> Json:
    """Rename it, or set its system prompt or metadata. What is left out stays as it is."""
    _check_operator_fields(caller, system=body.system, metadata=body.metadata)
    if body.title is not None:
        chat.rename(body.title)
    if body.system is not None or body.metadata is not None:
        chat.configure(system=body.system, metadata=body.metadata)
    return Json(_detail(chat, caller))


@router.delete("/conversations/{id}", status_code=204)
def delete(chat: Chat) -> None:
    """Hide it from every view, for good. Its record stays until it is purged."""
    chat.delete()


@router.post("/conversations/{id}/activate", status_code=204)
def activate(chat: Chat) -> None:
    """Make it its user's active conversation."""
    chat.activate()


@router.post("/conversations/{id}/clear", status_code=204)
def clear(chat: Chat) -> None:
    """Start the context afresh. The history stays."""
    chat.clear()


@router.post("/conversations/{id}/end", status_code=204)
def end(chat: Chat) -> None:
    """It stays readable, and takes no more writes."""
    chat.end()


@router.post("/conversations/{id}/fork", status_code=201, response_model=schemas.Conversation)
def fork(chat: Chat, caller: Who, body: bodies.Fork | None = None) -> Json:
    """A new conversation that shares the history up to a message."""
    body = body or bodies.Fork()
    _check_operator_fields(caller, id=body.id)
    if body.seq is not None and not caller.is_operator:
        shown_message(chat, body.seq, caller)
    return Json(_detail(chat.fork(body.seq, id=body.id), caller), 201)


@router.post("/conversations/{id}/skills", status_code=204, dependencies=[OPERATOR_ONLY])
def load_skill(chat: Chat, body: bodies.Skill) -> None:
    """Operator only. Add instructions to the system prompt."""
    chat.load_skill(body.name, body.instructions)


def _check_operator_fields(caller: Caller, **fields: object) -> None:
    """A user who could choose an id could learn that it is taken, or take one meant for another."""
    for name, value in fields.items():
        if value is not None:
            require_operator(caller, f"set `{name}`")


def _detail(chat: turnlog.Conversation, caller: Caller) -> dict[str, Any]:
    detail = {name: getattr(chat, name) for name in ("id", "title", "user", "seq", "ended", "pins")}
    detail |= {"messages": chat.message_count, "turn": None, "tokens": 0, "budget": 0, "floor": 0}
    damage = chat.damage
    try:
        if caller.is_operator:
            detail["requests"] = chat.request_count
            detail |= {"system": chat.system, "metadata": chat.metadata}
        detail |= {"turn": running_turn(chat), **_context_figures(chat)}
    except turnlog.DamagedEvent as met:
        damage = met
    return detail | {"stops_at": damage and damage.seq}


def _context_figures(chat: turnlog.Conversation) -> dict[str, int]:
    try:
        context = chat.context()
    except turnlog.OverBudget as over:
        return {"tokens": over.needed, "budget": over.budget, "floor": 0}
    floor = max((last for _, last, fate in context.account if fate == "truncated"), default=0)
    return {"tokens": context.tokens, "budget": context.budget, "floor": floor}
