"""An event loop of our own, for blocking calls: it works where another is running too."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from turnlog.engine.concurrency.forking import ForkSafe

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal


class BackgroundLoop(ForkSafe):
    """It starts when it is first needed.

    anyio's `start_blocking_portal` would do, but a forked child hangs when it collects one.
    """

    def __init__(self) -> None:
        self._start_afresh()
        self.follow_forks()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[BlockingPortal, threading.Thread] | None = None

    after_fork_in_child = _start_afresh

    @property
    def is_running(self) -> bool:
        return self._running is not None

    @property
    def portal(self) -> BlockingPortal:
        with self._lock:
            if self._running is None:
                started: Future[BlockingPortal] = Future()
                thread = threading.Thread(target=_run, args=(started,), name="turnlog-loop")
                thread.daemon = True
                thread.start()
                self._running = started.result(), thread
            return self._running[0]

    def stop(self) -> None:
        """Cancel what is still running, and wait for it."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            portal, thread = running
            portal.call(portal.stop, True)
            thread.join()


def _run(started: Future[BlockingPortal]) -> None:
    import anyio
    from anyio.from_thread import BlockingPortal

    async def serve() -> None:
        async with BlockingPortal() as portal:
            started.set_result(portal)
            await portal.sleep_until_stopped()

    try:
        anyio.run(serve)
    except BaseException as error:
        if started.done():
            raise
        started.set_exception(error)
