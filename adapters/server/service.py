"""What a server has and does apart from its requests: the log, its turns, and background jobs."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog import Log, Policy, TurnlogError
from turnlog.adapters.server.limits import Limits
from turnlog.adapters.server.responses import logger
from turnlog.adapters.server.running import RunningTurns
from turnlog.adapters.server.tokens import Tokens

_CATCH_UP_SECONDS = 2.0
_SECONDS_TO_FINISH = 5


class _Stopping(Exception):
    """Ends a long catch-up between two of its batches."""


class Service:
    """It starts with the app's lifespan or, since a mounted app has none, its first request."""

    def __init__(self, log: Log, tokens: Tokens, limits: Limits) -> None:
        self.log, self.tokens, self.turns = log, tokens, RunningTurns(limits)
        self._task: asyncio.Task[None] | None = None
        self._asked_to_stop = asyncio.Event()

    def start(self) -> None:
        if self._task is None or self._task.cancelled():  # it is cancelled when its loop closes
            self._asked_to_stop = asyncio.Event()
            self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        self._asked_to_stop.set()
        if self._task:
            await self._task

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        if self._task and self._task.done():
            self._task, self.turns.stopping = None, False
        self.start()
        try:
            yield
        finally:
            await self.stop()

    def started_by_requests(self, app: ASGIApp) -> ASGIApp:
        async def start_then_serve(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                self.start()
            await app(scope, receive, send)

        return start_then_serve

    async def _run(self) -> None:
        upkeep_seconds = 60 * (self.log.policy or Policy()).idle_check_minutes
        jobs = [
            asyncio.create_task(self._repeat(self.log.aupkeep, upkeep_seconds)),
            asyncio.create_task(self._repeat(self._catch_up, _CATCH_UP_SECONDS)),
        ]
        try:
            with _on_signal(self._asked_to_stop.set):
                await self._asked_to_stop.wait()
            await self.turns.stop()
            await asyncio.wait(jobs, timeout=_SECONDS_TO_FINISH)
        finally:
            for job in jobs:
                job.cancel()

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
            await self.log.acatch_up(progress=between_batches)

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._asked_to_stop.wait(), seconds)


@contextmanager
def _on_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Call back on Ctrl-C or SIGTERM, and then let the server's own handler run.

    A server waits for open streams before it tells an app to stop, and never tells a mounted one.
    """
    loop = asyncio.get_running_loop()
    theirs: dict[int, Callable[..., object]] = {}

    def handle(number: int, frame: object) -> None:
        loop.call_soon_threadsafe(callback)
        theirs[number](number, frame)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if callable(handler) and handler is not signal.default_int_handler:
                theirs[number] = handler
                signal.signal(number, handle)
    try:
        yield
    finally:
        for taken, given_back in theirs.items():
            if signal.getsignal(taken) is handle:
                signal.signal(taken, given_back)
