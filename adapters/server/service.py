"""What a server has and does apart from its requests: the log, its turns, and background jobs."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog import Log
from turnlog.adapters.server.jobs import BackgroundJobs
from turnlog.adapters.server.limits import Limits
from turnlog.adapters.server.running import RunningTurns
from turnlog.adapters.server.tokens import Tokens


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
        jobs = BackgroundJobs(self.log, self._asked_to_stop)
        try:
            with _on_signal(self._asked_to_stop.set):
                await self._asked_to_stop.wait()
            await self.turns.stop()
            await jobs.finish()
        finally:
            jobs.cancel()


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
