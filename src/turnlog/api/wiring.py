"""One open store with everything that works on it. A part is made when it is first needed."""

from __future__ import annotations

import atexit
import os
import threading
import time
import warnings
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from turnlog.adapters.models import find_model
from turnlog.adapters.stores.scratch import scratch_path
from turnlog.api.background import BackgroundLoop
from turnlog.engine.errors import DamagedEvent, StoreError, TurnlogError
from turnlog.engine.handle import Handle
from turnlog.engine.limits import as_path
from turnlog.engine.log.journal import Journal
from turnlog.engine.processes import ForkSafe
from turnlog.engine.request.context import Context, Needs
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.watch import Watch
from turnlog.projections.context.builder import ContextBuilder
from turnlog.projections.views import Progress, View, Views

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

    from turnlog.adapters.stores.sql import SqlStore
    from turnlog.engine.compaction import Summarizer
    from turnlog.engine.messages import NewMessage
    from turnlog.engine.policy import Policy
    from turnlog.engine.request.model import Model
    from turnlog.engine.tokens import Counter
    from turnlog.engine.turn.steps import Steps, Verdict
    from turnlog.projections.context.cut import Strategy
    from turnlog.projections.context.recall import Ranker

T = TypeVar("T")

_SECONDS_TO_STOP = 0.5
_SHARE_AHEAD = 0.05
"""How much of the budget before the threshold a summary is started in the background."""


def open_store(where: str | os.PathLike[str], create: bool = True) -> SqlStore:
    where = as_path(where, "the store")
    if where.startswith(("postgresql://", "postgres://")):
        try:
            from turnlog.adapters.stores.postgres import PostgresStore
        except ImportError:
            raise StoreError("PostgreSQL needs turnlog's `postgres` extra") from None
        return PostgresStore(where)
    if "://" in where or where == ":memory:":
        raise StoreError("a store is the path of a file, or a postgresql:// URL")
    from turnlog.adapters.stores.sqlite import SqliteStore

    return SqliteStore(where, create)


class Wiring(ForkSafe):
    def __init__(
        self,
        store: SqlStore,
        policy: Policy | None,
        steps: Steps,
        count: Counter,
        summarizer: Summarizer | None = None,
        strategy: Strategy | None = None,
        ranker: Ranker | None = None,
        summarize_ahead_after: float | None = None,
    ) -> None:
        self.store, self.policy, self.steps = store, policy, steps
        self.summarizer, self.strategy, self.ranker = summarizer, strategy, ranker
        self.journal = Journal(store)
        self.contexts = ContextBuilder(count, self._ranker, strategy)
        self.runtime = Runtime(
            self.contexts, Watch(store), find_model, summarizer, self._after_turn
        )
        self._ahead_from = (
            None if summarize_ahead_after is None else time.monotonic() + summarize_ahead_after
        )
        self._to_close = ExitStack()
        self._loop = BackgroundLoop()
        self.follow_forks()
        if store.lookups_missing:
            self.rebuild_lookups()

    def after_fork_in_child(self) -> None:
        self.runtime.summarizing_ahead.clear()
        vars(self).pop("views", None)  # they may be in a scratch store, which the parent removes

    @cached_property
    def views(self) -> Views:
        return Views(self.journal, self.scratch_store() if self.store.read_only else self.store)

    def scratch_store(self, closing: ExitStack | None = None) -> SqlStore:
        """A private store that lasts until this one, or `closing`, closes."""
        closing = closing or self._to_close
        store = open_store(closing.enter_context(scratch_path()))
        closing.callback(store.close)
        return store

    def built_in_views(self) -> list[View]:
        from turnlog.adapters.gateway.replies import GatewayReplies
        from turnlog.projections.index import Index
        from turnlog.projections.sessions import Sessions
        from turnlog.projections.usage import UsageView

        return [Sessions(), UsageView(), GatewayReplies(), Index(self.journal, self.views.store)]

    def _ranker(self) -> Ranker:
        from turnlog.projections.ranker import KeywordRanker

        return self.ranker or KeywordRanker(self.views)

    @property
    def portal(self) -> BlockingPortal:
        if not self._loop.is_running:
            atexit.register(self.close)  # so that running turns save their text
        return self._loop.portal

    def wait_for(self, work: Callable[..., Awaitable[T]], *args: Any) -> T:
        return self.portal.call(work, *args)

    def moderate(self, question: NewMessage) -> Verdict | None:
        if self.steps.moderator is None:
            return None
        from turnlog.engine.turn.beginning import judge_question

        return self.wait_for(judge_question, self.steps, question)

    def stop_turn(self, handle: Handle) -> None:
        """Interrupt any running turn, and give it a moment to save its text."""
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while handle.interrupt() and time.monotonic() < deadline:
            self.runtime.watch.poke()
            time.sleep(0.01)

    def rebuild_lookups(self, progress: Progress | None = None) -> None:
        from turnlog.engine.log.lookups import rebuild_lookups

        streams = list(self.store.streams())
        for done, stream in enumerate(streams, 1):
            try:
                rebuild_lookups(self.store, stream)
            except DamagedEvent as damage:
                warnings.warn(str(damage), stacklevel=1)
            if progress:
                progress(done, len(streams))
        self.journal.forget()

    def _after_turn(self, handle: Handle, model: Model) -> None:
        if self._ahead_from is not None and time.monotonic() >= self._ahead_from:
            # From a thread of its own: a portal cannot be called from the loop that it runs.
            threading.Thread(target=self._start_ahead, args=(handle, model), daemon=True).start()

    def _start_ahead(self, handle: Handle, model: Model) -> None:
        with suppress(TurnlogError, RuntimeError):  # the next turn meets the same, and reports it
            head = handle.head()
            margin = int(_SHARE_AHEAD * head.policy.max_tokens)
            context = self.contexts.build(head, Needs(model.name, margin, preview=True))
            if context.due and head.policy.strategy != "truncate" and self._ahead_from is not None:
                self.portal.start_task_soon(self._summarize_ahead, handle, model, context)

    async def _summarize_ahead(self, handle: Handle, model: Model, context: Context) -> None:
        from turnlog.engine.turn.summarizing import Summarizing

        ahead, stream = self.runtime.summarizing_ahead, handle.stream or ""
        if stream not in ahead:
            ahead.add(stream)
            try:
                await Summarizing(self.runtime, handle, model, context.budget, True).run(
                    context.due
                )
            finally:
                ahead.discard(stream)

    def close(self) -> None:
        self._ahead_from = None
        self.runtime.watch.stop_all(_SECONDS_TO_STOP)
        atexit.unregister(self.close)
        if self._loop.is_running:
            from turnlog.adapters.models.endpoint import close_connections

            self._loop.portal.call(close_connections)
            self._loop.stop()
        self._to_close.close()
        self.runtime.watch.close()
        self.journal.close()
