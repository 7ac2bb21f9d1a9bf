"""The newest stretch of history that a context could hold. Its size follows the budget alone."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from turnlog.engine import events as e
from turnlog.engine.log.head import Head
from turnlog.engine.log.state import SNAPSHOT_EVERY
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.policy import Policy
from turnlog.engine.tokens import MESSAGE_TOKENS, Counter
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
    key = (state.policy, state.withdrawals, state.cleared)
    reach = _reach(policy, budget)
    earlier: Window | None = head.window
    if earlier is None or earlier.key != key or state.seq - earlier.seq > SNAPSHOT_EVERY:
        window = _read(head, key, reach, count)
    elif earlier.seq == state.seq and _reaches(earlier, head, reach):
        return earlier
    else:
        entries, unpaired = earlier.entries.copy(), earlier.unpaired.copy()
        window = Window(key, state.seq, earlier.start, entries, unpaired, earlier.tokens)
        _append(window, head.oldest(e.MessageAdded, earlier.seq), policy, count)
        _trim(window, head, reach)
        if not _reaches(window, head, reach):
            window = _read(head, key, reach, count)
    head.window = window
    return window


def _reach(policy: Policy, budget: int) -> tuple[int, int]:
    """How many tokens and messages are surely more than a context could hold."""
    factor = 1 if policy.include_tool_calls and policy.group_context_sharing else _FILTER_REACH
    if policy.max_tokens:
        return factor * budget, 0
    return 0, factor * (policy.message_limit or 0) + 1


def _reaches(window: Window, head: Head, reach: tuple[int, int]) -> bool:
    enough = window.tokens > reach[0] and len(window.entries) > reach[1]
    return enough or window.start <= head.state.floor


def _read(head: Head, key: tuple[object, ...], reach: tuple[int, int], count: Counter) -> Window:
    policy, floor = head.policy, head.state.floor
    older = visible_messages(head, floor - 1, backwards=True, page=48)
    messages: list[e.MessageAdded] = []
    tokens = 0
    while True:
        start = floor
        for message in older:
            messages.append(message)
            tokens += message.tokens + MESSAGE_TOKENS
            if tokens > reach[0] and len(messages) > reach[1] and message.role != "tool":
                start = message.seq
                break
        window = Window(key, head.state.seq, start, [], [])
        _append(window, reversed(messages), policy, count)
        if _reaches(window, head, reach):
            return window
        tokens = min(window.tokens, reach[0] // 2)  # some were clipped or unusable: read on


def _append(
    window: Window, messages: Iterable[e.MessageAdded], policy: Policy, count: Counter
) -> None:
    entries, budget = window.entries, policy.max_tokens
    # What could never fit is always clipped, and always alike, so the prefix stays the same.
    limit = budget // 3 if policy.strategy != "none" else 0
    for message in messages:
        if not sendable(message):
            continue
        if message.role != "tool":
            entry = Entry(message, count)
            if limit and entry.tokens > budget:
                entry = entry.variant(limit=limit)
        elif entries and (answered := entries[-1].answered_by(message)):
            window.tokens -= entries.pop().tokens
            entry = answered
            if limit and entry.tokens_of(message) > budget:
                entry = entry.variant(result_limit=limit)
        else:
            window.unpaired.append(message.seq)
            continue
        entries.append(entry)
        window.tokens += entry.tokens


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
