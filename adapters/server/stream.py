"""A turn as server-sent events, for one reader."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import anyio

from turnlog import Conversation, MessageAdded, StoreError, ToolResult, Update
from turnlog.adapters.server.cursor import Cursor
from turnlog.adapters.server.responses import logger, to_json
from turnlog.adapters.server.tokens import Caller
from turnlog.adapters.server.visibility import call_for, message_for, result_for

EVENT_NAMES = {
    "begin": "answer_begin",
    "text": "answer_chunk",
    "completed": "answer_complete",
    "failed": "error",
}
"""Any other update's event has the update's own name."""


@dataclass(frozen=True, slots=True)
class Stream:
    chat: Conversation
    cursor: Cursor
    updates: AsyncIterator[Update]
    caller: Caller
    markdown: bool

    async def events(self) -> AsyncIterator[bytes]:
        try:
            async for whole in self.updates:
                update = self.cursor.advance(whole)
                if update and (data := await self._data(update)) is not None:
                    name = EVENT_NAMES.get(update.type, update.type)
                    head = f"id: {self.cursor.event_id}\nevent: {name}\ndata: "
                    yield head.encode() + to_json(data) + b"\n\n"
        except StoreError as error:  # with no ending, the client knows to resume
            logger.error("%s", error)

    async def reply(self) -> dict[str, Any] | None:
        """Wait for the ending. None if this server stops first."""
        async for update in self.updates:
            if update.message and update.message.role == "assistant":
                return await self._message(update.message)
        return None

    async def _data(self, update: Update) -> Any:
        caller = self.caller
        match update:
            case Update(type="text"):
                return {"text": update.text}
            case Update(type="reasoning" | "notice"):
                shown = caller.is_operator or await self._is_end_notice(update)
                return {"text": update.text} if shown else None
            case Update(type="citation"):
                return update.citation
            case Update(type="tool_call", call=call) if call:
                return call_for(caller, call)
            case Update(type="tool_result", message=MessageAdded(parts=(ToolResult() as result,))):
                return result_for(caller, result)
            case Update(type="begin", message=MessageAdded() as question):
                return {"turn": self.cursor.turn, "question": message_for(caller, question)}
            case Update(message=MessageAdded(role="assistant") as reply):
                return await self._message(reply)
        return None

    async def _message(self, reply: MessageAdded) -> dict[str, Any]:
        if self.markdown:
            return await anyio.to_thread.run_sync(message_for, self.caller, reply, True)
        return message_for(self.caller, reply)

    async def _is_end_notice(self, update: Update) -> bool:
        """The other notices tell of the provider's errors, and are not for users."""
        if update.type != "notice":
            return False
        return update.text == await anyio.to_thread.run_sync(lambda: self.chat.policy.notice_at_end)
