"""A running turn's writes. Each first checks that the turn still holds its conversation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import anyio

from turnlog.engine.decide.commands import require_open
from turnlog.engine.decide.lease import HEARTBEAT_SECONDS, SAVE_SECONDS
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.request.text import Text
from turnlog.engine.turn.effects import Effects
from turnlog.engine.turn.reply import Reply
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.steps import Steps

T = TypeVar("T")


class TurnLost(Exception):
    """Someone else closed this turn: its lease ran out, or the conversation was ended."""


class TurnWriter(Effects):
    def __init__(self, runtime: Runtime, ref: ConversationRef, steps: Steps, turn: int) -> None:
        super().__init__(runtime, ref, steps)
        self.turn = turn
        self._saving = anyio.Lock(fast_acquire=True)

    async def write(self, decide: Callable[[Draft], T]) -> T:
        with anyio.CancelScope(shield=True):  # a write that has begun must be seen through
            result = await self.ref.journal.awrite(self.ref, self._checked(decide))
        return result  # noqa: RET504  (a cancel scope may swallow, as far as types can tell)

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
            require_open(draft)
            if draft.state.turn != self.turn:
                raise TurnLost
            return decide(draft)

        return checked
