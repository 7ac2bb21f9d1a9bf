"""Starting, following and interrupting turns."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Header, Response
from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask

import turnlog
from turnlog.adapters.server import bodies, schemas
from turnlog.adapters.server.access import Chat, TheService, Who, require_operator, shown_message
from turnlog.adapters.server.cursor import Cursor
from turnlog.adapters.server.limits import Seq
from turnlog.adapters.server.message_routes import IdempotencyKey
from turnlog.adapters.server.recorded import RecordedTurn, question_of, running_turn
from turnlog.adapters.server.responses import Json
from turnlog.adapters.server.running import RunningTurns, TurnKey, stopping
from turnlog.adapters.server.stream import Stream
from turnlog.adapters.server.tokens import Caller

router = APIRouter(tags=["Turns"])

_SECONDS_TO_SEND = 60
_SECONDS_FOR_AN_ENDING = 3
_EVENTS = {"text/event-stream": {"schema": schemas.TurnEvent.model_json_schema()}}
_STREAMED: dict[int | str, dict[str, Any]] = {
    200: {"description": "The turn's events, or its reply.", "content": _EVENTS},
    204: {"description": "`Last-Event-ID` was the turn's ending."},
}


@dataclass(frozen=True)
class _Reader:
    """One request's view of a conversation's turns."""

    chat: turnlog.Conversation
    turns: RunningTurns
    caller: Caller
    markdown: bool
    last_event_id: str | None

    async def start(self, turn: turnlog.Turn, stream: bool) -> Response:
        id = await anyio.to_thread.run_sync(lambda: self.chat.id)
        task = await self.turns.start(turn, id, self.caller.user)
        if turn.reply:  # answered already, as a retry is
            return await self.follow(turn.seq, stream)
        response = await self._respond(Cursor(turn.seq), turn.updates(), stream)
        # If the client leaves, a server that is shutting down still has a request to wait for.
        response.background = BackgroundTask(asyncio.wait, [task])
        return response

    async def follow(self, turn: int, stream: bool) -> Response:
        chat, turns = self.chat, self.turns
        id, question = await anyio.to_thread.run_sync(lambda: (chat.id, question_of(chat, turn)))
        live = turns.updates(TurnKey(id, turn, question.at))
        updates = live or RecordedTurn(chat, turn, question).updates(lambda: turns.stopping)
        return await self._respond(Cursor(turn, self.last_event_id), updates, stream)

    async def _respond(
        self, cursor: Cursor, updates: AsyncIterator[turnlog.Update], stream: bool
    ) -> Response:
        source = Stream(self.chat, cursor, updates, self.caller, self.markdown)
        if not stream:
            if reply := await source.reply():
                return Json(reply)
            raise stopping()
        if cursor.at_end:  # which tells an EventSource to stop reconnecting
            return Response(status_code=204)
        return EventSourceResponse(
            source.events(),
            sep="\n",
            send_timeout=_SECONDS_TO_SEND,
            shutdown_grace_period=_SECONDS_FOR_AN_ENDING,
        )


async def _reader(
    chat: Chat,
    service: TheService,
    caller: Who,
    markdown: bool = False,
    last_event_id: Annotated[str | None, Header(description="Resume after this event.")] = None,
) -> _Reader:
    return _Reader(chat, service.turns, caller, markdown, last_event_id)


Reader = Annotated[_Reader, Depends(_reader)]


@router.post("/conversations/{id}/turns", response_model=schemas.Message, responses=_STREAMED)
async def send(
    reader: Reader, body: bodies.Question, idempotency_key: IdempotencyKey = None
) -> Response:
    """Ask, and stream the answer. The turn goes on if the connection drops."""
    chat, caller = reader.chat, reader.caller
    if any(getattr(attachment, "file_id", None) for attachment in body.attachments):
        require_operator(caller, "name a file in the provider's account")
    text = [turnlog.TextPart(text=body.text)] if body.text else []
    parts = (*text, *body.attachments)
    quotes = [body.quote] if isinstance(body.quote, int) else body.quote or []

    def check() -> int | None:
        for seq in quotes:
            shown_message(chat, seq, caller)
        return _retried_turn(chat, idempotency_key, parts) if idempotency_key else None

    if (quotes or idempotency_key) and (retried := await anyio.to_thread.run_sync(check)):
        return await reader.follow(retried, body.stream)
    message = parts if body.attachments else body.text
    return await reader.start(chat.send(message, quote=quotes, key=idempotency_key), body.stream)


@router.post("/conversations/{id}/regenerate", response_model=schemas.Message, responses=_STREAMED)
async def regenerate(reader: Reader, body: bodies.Again | None = None) -> Response:
    """Withdraw a reply and all after it, and stream a new answer."""
    body = body or bodies.Again()
    if body.seq is not None:
        await anyio.to_thread.run_sync(shown_message, reader.chat, body.seq, reader.caller)
    return await reader.start(reader.chat.resend(body.seq), body.stream)


@router.get("/conversations/{id}/turns/{turn}", response_class=Response, responses=_STREAMED)
async def follow(reader: Reader, turn: Seq) -> Response:
    """Stream a turn, running or ended, from its beginning or from `Last-Event-ID`."""
    return await reader.follow(turn, stream=True)


@router.post("/conversations/{id}/interrupt", response_model=schemas.Interrupted)
def interrupt(chat: Chat) -> Json:
    """Stop the running turn, on whichever server it runs. Its text is kept."""
    return Json({"interrupted": chat.interrupt()})


def _retried_turn(chat: turnlog.Conversation, key: str, parts: Sequence[object]) -> int | None:
    """The running turn, if this same request began it. `send` would start no second one either,
    but would say nothing until the first had ended."""
    if turn := running_turn(chat):
        question = question_of(chat, turn)
        if (question.key, question.parts) == (key, parts):
            return turn
    return None
