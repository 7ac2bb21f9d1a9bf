"""When compaction is due, and where it cuts. History leaves in blocks, so the prefix is stable."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

from turnlog.engine.decide.compaction import summary_tokens
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.policy import Policy
from turnlog.projections.context.entry import SEQ, TOKENS, Entry, tokens_in
from turnlog.projections.context.layout import Layout
from turnlog.projections.context.rules.kept import Shares, keeps

Strategy = Callable[[Sequence[MessageAdded], Policy], int | None]
"""Given the history that is not compacted yet, returns the seq of the first message to keep
verbatim, or None to leave it all. The context fits whatever it returns."""

# Of the room under the threshold:
_SHARE_LEFT = 0.6
"""What a compaction leaves, recent and kept together, unless more than that is kept."""
_LEAST_SHARE_RECENT = 0.15
_MOST_SHARE_OF_RECENT_STEPS = 0.15
_MOST_SHARE_LEFT = 0.85
_LEAST_SHARE_OF_WORDS, _MOST_SHARE_OF_WORDS = 0.25, 0.6
_SHARE_OF_STUBS = 0.4
_SHARE_FOR_LATEST = 0.9
_LEAST_SHARE_FREED = 0.1
_TOKENS_OF_A_LONG_ONE = 300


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


def shares_of(layout: Layout, recent: Sequence[Entry]) -> Shares:
    """Beside the `recent` history. Steps among that will soon be stubs, and so are not counted."""
    policy, capacity, room = layout.conversation.policy, layout.budget.capacity, _room(layout)
    left = _MOST_SHARE_LEFT * room - tokens_in(entry for entry in recent if not entry.calls)
    words = min(max(left, _LEAST_SHARE_OF_WORDS * room), _MOST_SHARE_OF_WORDS * room)
    above = min(1 - policy.threshold, 1 / 5) * capacity if policy.recall else room / 4
    return Shares(int(words), int(room * _SHARE_OF_STUBS), int(above * _SHARE_FOR_LATEST))


def above_threshold(layout: Layout) -> int:
    """The tokens of the latest steps which, like recall, use the room above the threshold."""
    return layout.wanted.kept.latest.tokens if layout.conversation.policy.recall else 0


def _room(layout: Layout) -> int:
    """For history, recent or kept, under the threshold."""
    conversation, budget = layout.conversation, layout.budget
    taken = layout.fixed.tokens + summary_tokens(conversation, budget.tokens)
    return max(int(conversation.policy.threshold * budget.capacity) - taken, 0)


def _over_threshold(layout: Layout, policy: Policy) -> bool:
    demand = layout.demand - above_threshold(layout)
    if not layout.exchanges.is_whole or demand > policy.threshold * layout.budget.capacity:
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
    room, kept = _room(layout), layout.wanted.kept.tokens - above_threshold(layout)
    for_this_turn = layout.demand - layout.wanted.tokens - layout.fixed.tokens
    share = _SHARE_LEFT * (room - for_this_turn)
    if not keeps(policy):
        return min(cut, layout.exchanges.newest_within(entries, int(share)))
    said = tokens_in(entry for entry in entries if entry.role == "user") // 2
    share = max(share - kept - said if layout.exchanges.is_whole else 0, _LEAST_SHARE_RECENT * room)
    if any(entry.calls for entry in entries):
        share = min(share, _MOST_SHARE_OF_RECENT_STEPS * room)
    # Long ones go even if they are recent, or every turn and step would need a compaction.
    while tokens_in(entries[cut:]) > room / 2:
        following = _first_within(layout, tokens_in(entries[cut + 1 :]))
        if following == len(entries) or max(map(TOKENS, entries[cut:])) < _TOKENS_OF_A_LONG_ONE:
            break
        cut = following
    return min(cut, _first_within(layout, int(share)))


def _first_within(layout: Layout, tokens: int) -> int:
    """Since the user's words stay, history may be cut before a step as well as an exchange."""
    entries = layout.allowed.entries
    n = len(entries) - bisect_right(list(accumulate(map(TOKENS, reversed(entries)))), tokens)
    return n if n < len(entries) and entries[n].calls else layout.exchanges.start_from(entries, n)
