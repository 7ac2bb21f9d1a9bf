"""The newest stretch of history that a context could hold. Its size follows the budget alone."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from operator import attrgetter

from turnlog.engine import events as e
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.state import SNAPSHOT_EVERY
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.policy import Policy
from turnlog.engine.tokens import Counter
from turnlog.projections.context.entry import Entry, sendable

SEQ = attrgetter("seq")
_FILTER_REACH = 8
"""How many budgets to look back through when the policy will leave some messages out."""


@dataclass(slots=True)
class Window:
    """`entries` are all the history from `start` to `seq`. `unpaired` results have no open call."""

    key: tuple[object, ...]
    seq: int
    start: int
    entries: list[Entry]
    unpaired: list[int]
    tokens: int = 0


def window_of(head: Head, budget: int, count: Counter) -> Window:
    """The head's window, carried forward from an earlier head's where that is possible."""
    state, policy = head.state, head.policy
    key, reach = _key(head), _reach(policy, budget)
    earlier: Window | None = head.window
    if earlier is None and isinstance(head, Draft) and _key(head.base) == key:
        earlier = window_of(head.base, budget, count)  # where it outlasts a preview
    if earlier is None or earlier.key != key or state.seq - earlier.seq > SNAPSHOT_EVERY:
        window = _read(head, reach, count)
    elif earlier.seq == state.seq and _reaches(earlier, head, reach):
        return earlier
    else:
        entries, unpaired = earlier.entries.copy(), earlier.unpaired.copy()
        window = Window(key, state.seq, earlier.start, entries, unpaired, earlier.tokens)
        for message in head.oldest(e.MessageAdded, earlier.seq):
            _append(window, message, policy, count)
        _trim(window, head, reach)
        if not _reaches(window, head, reach):
            window = _read(head, reach, count)
    head.window = window
    return window


def _key(head: Head) -> tuple[object, ...]:
    state = head.state
    return state.policy, state.withdrawals, state.cleared


def _reach(policy: Policy, budget: int) -> tuple[int, int]:
    """How many tokens and messages are surely more than a context could hold."""
    factor = 1 if policy.include_tool_calls and policy.group_context_sharing else _FILTER_REACH
    recent = policy.preserve_recent_messages + 2  # these may be clipped until they fit
    if policy.max_tokens:
        return factor * budget, recent
    return 0, max(factor * (policy.message_limit or 0) + 1, recent)


def _reaches(window: Window, head: Head, reach: tuple[int, int]) -> bool:
    enough = window.tokens > reach[0] and len(window.entries) > reach[1]
    return enough or window.start <= head.state.floor


def _read(head: Head, reach: tuple[int, int], count: Counter) -> Window:
    policy, floor = head.policy, head.state.floor
    window = Window(_key(head), head.state.seq, floor, [], [])
    entries, results = window.entries, []
    for message in visible_messages(head, floor - 1, backwards=True, page=32):
        if message.role == "tool":
            results.append(message)
        elif _append(window, message, policy, count):
            while results:
                _append(window, results.pop(), policy, count)
            if window.tokens > reach[0] and len(entries) > reach[1]:
                window.start = message.seq
                break
    window.unpaired += [result.seq for result in results]
    entries.reverse()
    return window


def _append(window: Window, message: e.MessageAdded, policy: Policy, count: Counter) -> bool:
    """Add a message, or give a result to the last entry. Returns whether it could be sent."""
    entries = window.entries
    if not sendable(message):
        return False
    if message.role != "tool":
        entry = Entry(message, count)
        size, clipped = entry.tokens, "limit"
    elif entries and (answered := entries[-1].answered_by(message)):
        window.tokens -= entries.pop().tokens
        entry, size, clipped = answered, answered.tokens_of(message), "result_limit"
    else:
        window.unpaired.append(message.seq)
        return False
    # What could never fit is always clipped, and always alike, so the prefix stays the same.
    if size > policy.max_tokens > 0 and policy.strategy != "none":
        entry = entry.variant(**{clipped: policy.max_tokens // 3})
    entries.append(entry)
    window.tokens += entry.tokens
    return True


def _trim(window: Window, head: Head, reach: tuple[int, int]) -> None:
    entries, floor = window.entries, head.state.floor
    cut = bisect_left(entries, floor, key=SEQ) if floor > window.start else 0
    window.tokens -= sum([entry.tokens for entry in entries[:cut]])
    window.start = max(window.start, floor)
    while len(entries) - cut > reach[1] + 1 and window.tokens - entries[cut].tokens > reach[0]:
        window.tokens -= entries[cut].tokens
        cut += 1
        window.start = entries[cut].seq
    del entries[:cut]
    window.unpaired = [seq for seq in window.unpaired if seq >= window.start]
