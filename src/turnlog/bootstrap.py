"""The one place where the engine, the projections and the adapters are joined."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from turnlog.adapters.providers.names import find_model
from turnlog.adapters.stores.opening import scratch_store
from turnlog.adapters.stores.sql import SqlStore
from turnlog.engine.decide.compaction import SummaryFunction
from turnlog.engine.log.lookups import rebuild_lookups
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.policy import Policy
from turnlog.engine.model.tokens import Counter
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.steps import Steps
from turnlog.projections.context.builder import ContextBuilder
from turnlog.projections.context.cut import Strategy
from turnlog.projections.context.recall import Ranker
from turnlog.projections.views import View, Views

if TYPE_CHECKING:
    from turnlog.adapters.recorder.recorder import Recorder
    from turnlog.projections.search.meaning import Meaning
    from turnlog.projections.search.vectors import Embed, Embedder


class Wiring(Runtime):
    """The engine's runtime on one store, with the views, which are made when first needed."""

    def __init__(
        self,
        store: SqlStore,
        steps: Steps,
        policy: Policy | None,
        count: Counter,
        summary_function: SummaryFunction | None,
        strategy: Strategy | None,
        ranker: Ranker | None,
        embeddings: str | Embed | None = None,
    ) -> None:
        contexts = ContextBuilder(count, self._ranker, strategy)
        super().__init__(store, contexts, find_model, steps, policy, summary_function)
        self.store, self._strategy, self._own_ranker = store, strategy, ranker
        self._to_close = ExitStack()
        self._recorders: dict[bool, Recorder] = {}
        try:
            self._embedder = self._find_embedder(embeddings)
        except InvalidInput:
            self.close()
            raise
        if store.lookups_missing:
            rebuild_lookups(store)
        if store.upgraded:
            from turnlog.projections.purging import finish_upgrade

            finish_upgrade(self.views)

    @cached_property
    def views(self) -> Views:
        is_apart = self.store.read_only
        store = self._to_close.enter_context(scratch_store()) if is_apart else self.store
        return Views(self.journal, store, self._built_in_views)

    def _find_embedder(self, embeddings: str | Embed | None) -> Embedder | None:
        if embeddings is None:
            return None
        from turnlog.adapters.providers.embeddings import find_embedder

        return find_embedder(embeddings, self)

    @cached_property
    def meaning(self) -> Meaning | None:
        if self._embedder is None:
            return None
        from turnlog.projections.search.meaning import Meaning
        from turnlog.projections.search.vectors import Vectors

        return Meaning(Vectors(self.views, self._embedder))

    def _built_in_views(self, views: Views) -> list[View]:
        from turnlog.adapters.recorder.replies import GatewayReplies
        from turnlog.projections.search.index import Index
        from turnlog.projections.sessions import Sessions
        from turnlog.projections.usage import UsageView

        vectors = [self.meaning.vectors] if self.meaning else []
        index = Index(views.journal, views.store)
        return [Sessions(), UsageView(), GatewayReplies(), index, *vectors]

    def recorder(self, use_policy: bool) -> Recorder:
        """One for all clients, since it remembers what they have sent."""
        from turnlog.adapters.recorder.recorder import Recorder

        if use_policy not in self._recorders:
            self._recorders[use_policy] = Recorder(self, lambda: self.views, use_policy)
        return self._recorders[use_policy]

    def _ranker(self) -> Ranker:
        from turnlog.projections.search.ranker import KeywordRanker

        words = self._own_ranker or KeywordRanker(self.views)
        return self.meaning.fused_with(words) if self.meaning else words

    @contextmanager
    def scratch(self) -> Iterator[Wiring]:
        """An empty log with the same model and parts, which is thrown away."""
        parts = (self.contexts.count, self.summary_function, self._strategy, self._own_ranker)
        steps = Steps(self.steps.model, self.steps.params)
        with scratch_store() as store, closing(Wiring(store, steps, None, *parts)) as wiring:
            yield wiring

    def after_fork_in_child(self) -> None:
        super().after_fork_in_child()
        vars(self).pop("views", None)  # they may be in a scratch store, which the parent removes
        vars(self).pop("meaning", None)

    async def close_connections(self) -> None:
        from turnlog.adapters.providers.endpoint import close_connections

        await close_connections()

    def close(self) -> None:
        if meaning := vars(self).get("meaning"):
            meaning.close()
        super().close()
        self._to_close.close()
