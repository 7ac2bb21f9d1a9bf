"""All that the work on one open log shares."""

from __future__ import annotations

import atexit
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from turnlog.engine.concurrency.background import BackgroundLoop
from turnlog.engine.concurrency.forking import ForkSafe
from turnlog.engine.decide.compaction import SummaryFunction
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.decide.settings import PendingSettings
from turnlog.engine.log.journal import Journal
from turnlog.engine.log.store import Store
from turnlog.engine.model.policy import Policy
from turnlog.engine.request.ports import ContextPort, Model
from turnlog.engine.turn.interrupts import InterruptPoller
from turnlog.engine.turn.queue import TurnQueue
from turnlog.engine.turn.steps import Steps

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

_SECONDS_TO_STOP = 0.5


class Runtime(ForkSafe):
    """`steps` and `policy` are those given to `open`.

    From the time `summarize_ahead_from`, on the monotonic clock, summaries are written before they
    are due. `summarizing_ahead` has the streams for which one is being written.
    """

    def __init__(
        self,
        store: Store,
        contexts: ContextPort,
        find_model: Callable[[str], Model],
        steps: Steps,
        policy: Policy | None = None,
        summary_function: SummaryFunction | None = None,
    ) -> None:
        self.contexts, self.find_model = contexts, find_model
        self.steps, self.policy, self.summary_function = steps, policy, summary_function
        self.journal = Journal(store)
        self.queue, self.interrupts = TurnQueue(), InterruptPoller(store)
        self.summarize_ahead_from: float | None = None
        self.summarizing_ahead: set[str] = set()
        self._loop = BackgroundLoop()
        self.follow_forks()

    def after_fork_in_child(self) -> None:
        self.summarizing_ahead.clear()

    def under_policy(self, ref: ConversationRef) -> ConversationRef:
        """Have its next write record the log's policy, unless it has its own."""
        ref.pending = PendingSettings(log_policy=self.policy) if self.policy else None
        return ref

    @property
    def portal(self) -> BlockingPortal:
        """For a blocking call to wait on async work."""
        if not self._loop.is_running:
            atexit.register(self.close)  # so that running turns save their text
        return self._loop.portal

    def stop_turn(self, ref: ConversationRef) -> None:
        """Interrupt any running turn, and give it a moment to save its text."""
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while ref.interrupt() and time.monotonic() < deadline:
            self.interrupts.poke()
            time.sleep(0.01)

    def close(self) -> None:
        self.summarize_ahead_from = None
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while not self.queue.is_empty and time.monotonic() < deadline:
            self.interrupts.stop_all()
            time.sleep(0.01)
        atexit.unregister(self.close)
        if self._loop.is_running:
            self._loop.portal.call(self.close_connections)
            self._loop.stop()
        self.interrupts.close()
        self.journal.close()

    async def close_connections(self) -> None:
        """Those to providers, on the running event loop. The engine itself opens none."""
