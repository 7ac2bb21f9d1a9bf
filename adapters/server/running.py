"""The turns that this server runs. Each has a task of its own, and outlives its request."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from turnlog import Turn, Update
from turnlog.adapters.server.limits import Limits
from turnlog.adapters.server.responses import Refused

_SECONDS_TO_STOP = 5


class TurnKey(NamedTuple):
    """`asked_at` tells apart two conversations that had one id, on either side of a delete."""

    conversation: str
    seq: int
    asked_at: int


class RunningTurns:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._tasks: dict[asyncio.Task[None], Turn] = {}
        self._counts: Counter[str | None] = Counter()
        self._begun: dict[TurnKey, Turn] = {}
        self.stopping = False

    async def start(self, turn: Turn, conversation: str, user: str | None) -> asyncio.Task[None]:
        """Returns once the question is recorded, and raises if it cannot be."""
        begun: asyncio.Future[None] = asyncio.Future()
        task = asyncio.create_task(self._run(turn, conversation, user, begun))
        self._tasks[task] = turn
        task.add_done_callback(self._tasks.pop)
        await asyncio.wait([begun, task], return_when=asyncio.FIRST_COMPLETED)
        if task.cancelled():
            raise stopping()
        if not begun.done():
            task.result()
        return task

    def updates(self, key: TurnKey) -> AsyncIterator[Update] | None:
        """From its beginning, if the turn is running here."""
        turn = self._begun.get(key)
        return turn.updates() if turn and turn.reply is None else None

    async def stop(self) -> None:
        """Interrupt them all, and wait until their text is saved."""
        self.stopping = True
        for turn in self._tasks.values():
            turn.stop()
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=_SECONDS_TO_STOP)
            for task in late:  # such as one that still waits behind another server's turn
                task.cancel()

    @contextmanager
    def counting(self, user: str | None) -> Iterator[None]:
        """Count one more turn against the limits, or refuse it."""
        most = self._limits.turns_per_user
        if self.stopping:
            raise stopping()
        if self._counts.total() >= self._limits.turns:
            raise Refused(429, "too_many_turns", "the server is running all the turns that it may")
        if user is not None and self._counts[user] >= most:
            raise Refused(429, "too_many_turns", f"a user may run {most} turns at once")
        self._counts[user] += 1
        try:
            yield
        finally:
            self._counts -= Counter([user])  # which also forgets a user who has none

    async def _run(
        self, turn: Turn, conversation: str, user: str | None, begun: asyncio.Future[None]
    ) -> None:
        with self.counting(user):
            async with turn:
                question = (await anext(turn.updates())).message
                assert question
                key = TurnKey(conversation, turn.seq, question.at)
                begun.set_result(None)
                if turn.reply is None:
                    await self._offer_until_ended(key, turn)

    async def _offer_until_ended(self, key: TurnKey, turn: Turn) -> None:
        self._begun[key] = turn
        try:
            async for _ in turn.updates():
                pass
        finally:
            del self._begun[key]


def stopping() -> Refused:
    return Refused(503, "stopping", "the server is stopping; try again")
