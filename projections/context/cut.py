"""When compaction is due, and where it cuts. History leaves in blocks, so the prefix is stable."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from turnlog.engine.compaction import summary_tokens
from turnlog.engine.events import MessageAdded
from turnlog.engine.policy import Policy
from turnlog.projections.context.layout import TOKENS, Layout
from turnlog.projections.context.window import SEQ

Strategy = Callable[[Sequence[MessageAdded], Policy], int | None]
"""Given the history that is not compacted yet, returns the seq of the first message to keep
verbatim, or None to leave it all. The context fits whatever it returns."""

_SHARE_KEPT = 0.6
_LEAST_SHARE_FREED = 0.1


def due_through(layout: Layout, strategy: Strategy | None) -> int:
    """The last seq that compaction should take now, or 0."""
    policy, entries = layout.policy, layout.candidates
    if not (policy.include_history and policy.group_context_sharing):
        return 0
    if strategy:
        keep_from = strategy([entry.message for entry in layout.window.entries], policy)
        cut = bisect_left(entries, keep_from, key=SEQ) if keep_from else 0
        return entries[cut - 1].last if cut else 0
    if policy.strategy in ("sliding", "none") or not _over_threshold(layout):
        return 0
    cut = _first_kept(layout)
    freed = sum(map(TOKENS, entries[:cut]))
    fits = layout.whole and layout.demand <= layout.capacity
    if fits and policy.max_tokens and freed < _LEAST_SHARE_FREED * layout.capacity:
        return 0
    if cut:
        return entries[cut - 1].last
    return 0 if layout.whole else layout.window.start - 1


def _over_threshold(layout: Layout) -> bool:
    if not layout.whole or layout.demand > layout.policy.threshold * layout.capacity:
        return True
    limit = layout.policy.message_limit
    return limit is not None and sum(entry.size for entry in layout.window.entries) > limit


def _first_kept(layout: Layout) -> int:
    policy, entries = layout.policy, layout.candidates
    cut = layout.recent_from(entries)
    if layout.history and layout.history[0].seq > entries[min(cut, len(entries) - 1)].seq:
        return bisect_left(entries, layout.history[0].seq, key=SEQ)  # not even those fit
    if entries and not layout.history and layout.demand > layout.capacity:
        return len(entries)
    if not (policy.preserve_recent_messages and policy.max_tokens):
        return cut
    others = layout.demand - sum(map(TOKENS, entries)) - layout.size(layout.summary)
    spare = policy.threshold * layout.capacity - others - summary_tokens(layout.head, layout.budget)
    return min(cut, layout.newest_within(entries, int(spare * _SHARE_KEPT)))
