"""When compaction is due, and where it cuts. History leaves in blocks, so the prefix is stable."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate

from turnlog.engine.decide.compaction import summary_tokens
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.policy import Policy
from turnlog.projections.context.entry import SEQ, Entry, tokens_in
from turnlog.projections.context.layout import Layout

Strategy = Callable[[Sequence[MessageAdded], Policy], int | None]
"""Given the history that is not compacted yet, returns the seq of the first message to keep
verbatim, or None to leave it all. The context fits whatever it returns."""

_SHARE_KEPT = 0.6
_LEAST_SHARE_FREED = 0.1


def due_through(layout: Layout, strategy: Strategy | None) -> int:
    """The last seq that compaction should take now, or 0."""
    policy, entries = layout.conversation.policy, layout.allowed.entries
    if not (policy.include_history and policy.group_context_sharing):
        return 0
    if strategy:
        keep_from = strategy([entry.message for entry in layout.window.entries], policy)
        return _through(entries, bisect_left(entries, keep_from, key=SEQ) if keep_from else 0)
    if policy.strategy in ("sliding", "none") or not _over_threshold(layout, policy):
        return 0
    cut, capacity = _first_kept(layout, policy), layout.budget.capacity
    is_whole = layout.exchanges.is_whole
    frees_little = policy.max_tokens and tokens_in(entries[:cut]) < _LEAST_SHARE_FREED * capacity
    if is_whole and layout.demand <= capacity and frees_little:
        return 0
    return _through(entries, cut) or (0 if is_whole else layout.window.start - 1)


def _through(entries: Sequence[Entry], cut: int) -> int:
    """The last seq of the entries before a cut, which moves back so as to part no call from its
    result."""
    lasts = list(accumulate([entry.last for entry in entries[:cut]], max))
    while 0 < cut < len(entries) and lasts[cut - 1] > entries[cut].seq:
        cut -= 1
    return lasts[cut - 1] if cut else 0


def _over_threshold(layout: Layout, policy: Policy) -> bool:
    if not layout.exchanges.is_whole or layout.demand > policy.threshold * layout.budget.capacity:
        return True
    limit = policy.message_limit
    return limit is not None and sum(entry.size for entry in layout.window.entries) > limit


def _first_kept(layout: Layout, policy: Policy) -> int:
    entries, sent, budget = layout.allowed.entries, layout.sent.history, layout.budget
    cut = layout.exchanges.recent_from(entries)
    if sent and sent[0].seq > entries[min(cut, len(entries) - 1)].seq:
        return bisect_left(entries, sent[0].seq, key=SEQ)  # not even those fit
    if entries and not sent and layout.demand > budget.capacity:
        return len(entries)
    if not (policy.preserve_recent_messages and policy.max_tokens):
        return cut
    others = layout.demand - tokens_in(entries) - layout.sent.summary.tokens
    next_summary = summary_tokens(layout.conversation, budget.tokens)
    spare = policy.threshold * budget.capacity - others - next_summary
    return min(cut, layout.exchanges.newest_within(entries, int(spare * _SHARE_KEPT)))
