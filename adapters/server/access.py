"""What a route is given: the log, the caller, and a conversation that the caller may reach."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Request

import turnlog
from turnlog.adapters.server.responses import Refused
from turnlog.adapters.server.service import Service
from turnlog.adapters.server.tokens import Caller
from turnlog.adapters.server.visibility import is_shown


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _log(request: Request) -> turnlog.Log:
    return (await _service(request)).log


async def _caller(request: Request) -> Caller:
    caller: Caller = request.auth
    return caller


async def _id(id: Annotated[str, Path(description="The conversation, percent-encoded.")]) -> str:
    return unquote(id)  # the guard left its slashes escaped


TheService = Annotated[Service, Depends(_service)]
TheLog = Annotated[turnlog.Log, Depends(_log)]
Who = Annotated[Caller, Depends(_caller)]
Id = Annotated[str, Depends(_id)]


async def _chat(id: Id, log: TheLog, caller: Who) -> turnlog.Conversation:
    try:
        return await log.afind(id, user=caller.user)
    except (turnlog.NotFound, turnlog.NotOwner):  # one answer, so that ids cannot be probed
        raise turnlog.NotFound(f"there is no conversation {id!r}") from None


async def _record(id: Id, log: TheLog, caller: Who) -> turnlog.Conversation:
    require_operator(caller)
    return await log.afind(id, deleted=True)


async def _operator(caller: Who) -> None:
    require_operator(caller)


Chat = Annotated[turnlog.Conversation, Depends(_chat)]
Record = Annotated[turnlog.Conversation, Depends(_record)]
"""For the operator alone: a conversation's record, which outlasts its delete."""
OPERATOR_ONLY = Depends(_operator)


def require_operator(caller: Caller, to: str = "do this") -> None:
    if not caller.is_operator:
        raise Refused(403, "operator_only", f"only the operator may {to}")


def whose(caller: Caller, user: str | None) -> str | None:
    """The user that a request is about: any for the operator, and for a user, themselves."""
    if user is None or user == caller.user:
        return caller.user
    require_operator(caller, "name another user")
    return user


def shown_message(chat: turnlog.Conversation, seq: int, caller: Caller) -> turnlog.MessageAdded:
    """To a caller, a message that is hidden from them does not exist."""
    for message in chat.history(1, after=max(seq - 1, 0), before=seq + 1):
        if is_shown(message, caller):
            return message
    raise turnlog.NotFound(f"conversation {chat.id} has no message {seq}")
