"""A running turn's writes. Each first checks that the turn still holds its conversation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import anyio

from turnlog.engine import decisions
from turnlog.engine import events as e
from turnlog.engine.handle import Handle
from turnlog.engine.log.head import Draft
from turnlog.engine.request.text import Text
from turnlog.engine.turn.lease import HEARTBEAT_SECONDS, SAVE_SECONDS
from turnlog.engine.turn.reply import Reply

T = TypeVar("T")


class TurnLost(Exception):
    """Someone else closed this turn: its lease ran out, or the conversation was ended."""


class Scribe:
    def __init__(self, handle: Handle, turn: int) -> None:
        self.handle, self.turn = handle, turn
        self._saving = anyio.Lock(fast_acquire=True)

    async def write(self, decide: Callable[[Draft], T]) -> T:
        with anyio.CancelScope(shield=True):  # a write that has begun must be seen through
            result = await self.handle.journal.awrite(self.handle, self._checked(decide))
        return result  # noqa: RET504  (a cancel scope may swallow, as far as types can tell)

    async def write_slowly(self, decide: Callable[[Draft], T]) -> T:
        """For a decision that may search the log, and must not hold other writers up."""
        write = self.handle.journal.write
        return await anyio.to_thread.run_sync(write, self.handle, self._checked(decide))

    async def save(self, reply: Reply | None, even_if_empty: bool = False) -> bool:
        """Record a reply's new text. Returns whether it wrote."""
        async with self._saving:
            text = reply.take_unsaved() if reply else ""
            if not (text or even_if_empty):
                return False
            request = reply.request.seq if reply and reply.request else 0
            progress = await self.write(
                lambda draft: draft.record(
                    e.ReplyProgressed(**draft.stamp(), request=request, text=text)
                )
            )
            if reply:
                reply.saved = Text(reply.saved, Text.cite(progress.seq, "text", text))
            return True

    async def keep_lease(self, current: Callable[[], Reply | None]) -> None:
        quiet = 0.0
        while True:
            await anyio.sleep(SAVE_SECONDS)
            quiet += SAVE_SECONDS
            if await self.save(current(), even_if_empty=quiet >= HEARTBEAT_SECONDS):
                quiet = 0

    def _checked(self, decide: Callable[[Draft], T]) -> Callable[[Draft], T]:
        def checked(draft: Draft) -> T:
            decisions.require_open(draft)
            if draft.state.turn != self.turn:
                raise TurnLost
            return decide(draft)

        return checked
