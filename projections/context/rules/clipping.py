"""Cutting the middle out of what is too long: tool results first, and then a message itself."""

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.policy import Policy
from turnlog.projections.context.entry import Entry, tokens_in
from turnlog.projections.context.rules.budget import SHORTEST_CLIP, UNLIMITED, clip_limits


def within_any_budget(entry: Entry, added: MessageAdded, policy: Policy) -> Entry:
    """What could never fit is always clipped, and always alike, so the prefix stays the same."""
    if not policy.max_tokens or policy.strategy == "none":
        return entry
    if added is entry.message:
        is_too_long = entry.tokens > policy.max_tokens
        return entry.variant(limit=policy.max_tokens // 3) if is_too_long else entry
    is_too_long = entry.tokens_of(added) > policy.max_tokens
    return entry.variant(result_limit=policy.max_tokens // 3) if is_too_long else entry


def with_longest_results(entries: list[Entry], room: int, capacity: int) -> list[Entry]:
    """All under one limit: the highest that fits, or else the lowest that there is."""
    clipped = entries
    for limit in clip_limits(capacity):
        if tokens_in(clipped) <= room:
            break
        clipped = [_with_results_within(entry, limit) for entry in entries]
    return clipped


def fitting_alone(entry: Entry, room: int, most_room: int, capacity: int) -> Entry:
    """A message that not even `most_room` could hold is clipped to fit `room`, and not lost."""
    if _with_results_within(entry, SHORTEST_CLIP).tokens <= most_room:
        return entry
    limit = next((n for n in clip_limits(capacity) if n <= room * 2 // 3), SHORTEST_CLIP)
    return entry.variant(limit=limit) if limit < (entry.limit or UNLIMITED) else entry


def _with_results_within(entry: Entry, limit: int) -> Entry:
    too_long = any(result and entry.tokens_of(result) > limit for result in entry.results)
    if too_long and limit < (entry.result_limit or UNLIMITED):
        return entry.variant(result_limit=limit)
    return entry
