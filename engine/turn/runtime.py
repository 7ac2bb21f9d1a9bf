"""What all of a log's turns share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from turnlog.engine.compaction import Summarizer
from turnlog.engine.handle import Handle
from turnlog.engine.log.head import Head
from turnlog.engine.prepare import Effort
from turnlog.engine.request.context import Contexts
from turnlog.engine.request.model import Model
from turnlog.engine.turn.watch import Watch


@dataclass(frozen=True, slots=True)
class Runtime:
    """`after_turn` is told of each conversation whose turn has completed, and of its model."""

    contexts: Contexts
    watch: Watch
    find_model: Callable[[str], Model]
    summarizer: Summarizer | None
    after_turn: Callable[[Handle, Model], None]
    summarizing_ahead: set[str] = field(default_factory=set)
    """The streams whose summaries are being written in the background."""

    def effort(self, head: Head, model: Model | None) -> Effort:
        """How a request that is not quick to prepare is first tried."""
        if head.lineage.stream in self.summarizing_ahead:
            return Effort.DURING_SUMMARIZER
        has_summarizer = self.summarizer or model or head.policy.summary_model
        return Effort.BEFORE_SUMMARIZER if has_summarizer else Effort.OFFLINE
