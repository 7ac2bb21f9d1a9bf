"""What a server does on its own: upkeep, and keeping the views up with the log."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from turnlog import Log, Policy, TurnlogError
from turnlog.adapters.server.responses import logger

_CATCH_UP_SECONDS = 2.0
_SECONDS_TO_FINISH = 5


class _Stopping(Exception):
    """Ends a long catch-up between two of its batches."""


class BackgroundJobs:
    """They start at once, and repeat until `asked_to_stop` is set."""

    def __init__(self, log: Log, asked_to_stop: asyncio.Event) -> None:
        self._log, self._asked_to_stop = log, asked_to_stop
        upkeep_seconds = 60 * (log.policy or Policy()).idle_check_minutes
        self._tasks = [
            asyncio.create_task(self._repeat(log.aupkeep, upkeep_seconds)),
            asyncio.create_task(self._repeat(self._catch_up, _CATCH_UP_SECONDS)),
        ]

    async def finish(self) -> None:
        """Give those that are at work a moment to end."""
        await asyncio.wait(self._tasks, timeout=_SECONDS_TO_FINISH)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _repeat(self, job: Callable[[], Awaitable[object]], seconds: float) -> None:
        """A job that fails is tried again at its next time, and each new failure is logged."""
        last_failure = None
        while not self._asked_to_stop.is_set():
            try:
                await job()
                last_failure = None
            except Exception as error:
                if str(error) != last_failure:
                    unexpected = not isinstance(error, TurnlogError)
                    logger.error("a background job failed: %s", error, exc_info=unexpected)
                last_failure = str(error)
            await self._rest(seconds)

    async def _catch_up(self) -> None:
        def between_batches(*_: int) -> None:
            if self._asked_to_stop.is_set():
                raise _Stopping

        with suppress(_Stopping):
            await self._log.acatch_up(progress=between_batches)

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._asked_to_stop.wait(), seconds)
