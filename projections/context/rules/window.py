"""The newest part of the history that a context could hold. Its size follows the budget alone."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.snapshots import SNAPSHOT_EVERY
from turnlog.engine.log.store import LAST_SEQ
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.model.policy import Policy
from turnlog.engine.model.tokens import Counter, estimate
from turnlog.projections.context.entry import SEQ, Entry, sendable
from turnlog.projections.context.rules import pairing
from turnlog.projections.context.rules.clipping import within_any_budget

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


def window_of(conversation: ConversationAt, budget: int, count: Counter) -> Window:
    """It is cached on the conversation, and carried forward from the last if it can be."""
    state, policy = conversation.state, conversation.policy
    key, reach = _key(conversation), _reach(policy, budget)
    if state.turn_question < state.question < state.turn and state.floor < state.turn:
        return _as_it_was_asked(conversation, reach, count)
    earlier: Window | None = conversation.window
    if earlier is None and isinstance(conversation, Draft) and _key(conversation.base) == key:
        earlier = window_of(conversation.base, budget, count)  # cached there, as a draft may go
    if earlier is None or earlier.key != key or state.seq - earlier.seq > SNAPSHOT_EVERY:
        window = _read(conversation, reach, count)
    elif earlier.seq == state.seq and _reaches(earlier, conversation, reach):
        return earlier
    else:
        entries, unpaired = earlier.entries.copy(), earlier.unpaired.copy()
        window = Window(key, state.seq, earlier.start, entries, unpaired, earlier.tokens)
        for message in conversation.oldest(e.MessageAdded, earlier.seq):
            _append(window, message, policy, count)
        _trim(window, conversation, reach)
        if not _reaches(window, conversation, reach):
            window = _read(conversation, reach, count)
    conversation.window = window
    return window


def entries_between(conversation: ConversationAt, after: int, through: int, tokens: int) -> Window:
    """The history in a range of seqs or, if that has more tokens, its newest end."""
    newest_first = visible_messages(conversation, after, through, backwards=True)
    return _filled(conversation, newest_first, after + 1, (tokens, 0), estimate)


def _key(conversation: ConversationAt) -> tuple[object, ...]:
    state = conversation.state
    return state.policy, state.withdrawals, state.cleared


def _reach(policy: Policy, budget: int) -> tuple[int, int]:
    """How many tokens and messages are surely more than a context could hold."""
    factor = 1 if policy.include_tool_calls and policy.group_context_sharing else _FILTER_REACH
    recent = policy.preserve_recent_messages + 2  # these may be clipped until they fit
    if policy.max_tokens:
        return factor * budget, recent
    return 0, max(factor * (policy.message_limit or 0) + 1, recent)


def _reaches(window: Window, conversation: ConversationAt, reach: tuple[int, int]) -> bool:
    enough = window.tokens > reach[0] and len(window.entries) > reach[1]
    return enough or window.start <= conversation.state.floor


def _as_it_was_asked(
    conversation: ConversationAt, reach: tuple[int, int], count: Counter
) -> Window:
    """For a question that is answered again after other members have talked on. What they said
    must not push out the history before it."""
    state = conversation.state
    floor = state.floor if state.floor <= state.turn_question else state.cleared
    steps = visible_messages(conversation, state.turn, backwards=True)
    before = visible_messages(conversation, floor - 1, state.turn_question, backwards=True, page=32)
    return _filled(conversation, chain(steps, before), floor, reach, count)


def _read(conversation: ConversationAt, reach: tuple[int, int], count: Counter) -> Window:
    floor = conversation.state.floor
    newest_first = visible_messages(conversation, floor - 1, backwards=True, page=32)
    return _filled(conversation, newest_first, floor, reach, count)


def _filled(
    conversation: ConversationAt,
    newest_first: Iterable[e.MessageAdded],
    floor: int,
    reach: tuple[int, int],
    count: Counter,
) -> Window:
    """Backwards, so that each result waits for the entry that claims it."""
    policy = conversation.policy
    window = Window(_key(conversation), conversation.state.seq, floor, [], [])
    entries = window.entries
    waiting: list[e.MessageAdded] = []
    for message in newest_first:
        if not sendable(message):
            continue
        if message.role == "tool":
            waiting.insert(0, message)
            continue
        _add_entry(window, message, policy, count)
        if waiting and entries[-1].calls:
            following = entries[-2].seq if len(entries) > 1 else LAST_SEQ
            waiting = [
                result
                for result in waiting
                if not _offer(window, len(entries) - 1, result, result.seq < following, policy)
            ]
        if window.tokens > reach[0] and len(entries) > reach[1]:
            window.start = message.seq
            break
    window.unpaired = sorted(window.unpaired + [result.seq for result in waiting])
    entries.reverse()
    return window


def _append(window: Window, message: e.MessageAdded, policy: Policy, count: Counter) -> None:
    if not sendable(message):
        return
    if message.role != "tool":
        _add_entry(window, message, policy, count)
        return
    last = len(window.entries) - 1
    if not any(_offer(window, n, message, n == last, policy) for n in range(last, -1, -1)):
        window.unpaired.append(message.seq)


def _add_entry(window: Window, message: e.MessageAdded, policy: Policy, count: Counter) -> None:
    entry = Entry(message, count)
    if entry.tokens > policy.max_tokens:
        entry = within_any_budget(entry, message, policy)
    window.entries.append(entry)
    window.tokens += entry.tokens


def _offer(
    window: Window, n: int, result: e.MessageAdded, is_adjacent: bool, policy: Policy
) -> bool:
    """Returns whether entry `n` claims the result."""
    entry = window.entries[n]
    if not (entry.calls and pairing.claims(entry, result, is_adjacent)):
        return False
    if answered := pairing.answered(entry, result, is_adjacent):
        window.entries[n] = within_any_budget(answered, result, policy)
        window.tokens += window.entries[n].tokens - entry.tokens
    else:
        window.unpaired.append(result.seq)
    return True


def _trim(window: Window, conversation: ConversationAt, reach: tuple[int, int]) -> None:
    entries, floor = window.entries, conversation.state.floor
    cut = bisect_left(entries, floor, key=SEQ) if floor > window.start else 0
    window.tokens -= sum([entry.tokens for entry in entries[:cut]])
    window.start = max(window.start, floor)
    while len(entries) - cut > reach[1] + 1 and window.tokens - entries[cut].tokens > reach[0]:
        window.tokens -= entries[cut].tokens
        cut += 1
        window.start = entries[cut].seq
    unpaired = window.unpaired + late_results(entries[:cut])
    window.unpaired = sorted([seq for seq in unpaired if seq >= window.start])
    del entries[:cut]


def late_results(entries: Iterable[Entry]) -> list[int]:
    """The seqs of results that came after later entries, and so may outlast their calls."""
    late = (entry.results for entry in entries if entry.is_interleaved)
    return [result.seq for results in late for result in results if result]
