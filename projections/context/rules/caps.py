"""The policy's caps on the number of messages. None cuts into the running turn."""

from bisect import bisect_left, bisect_right
from itertools import accumulate

from turnlog.engine.model.policy import Policy
from turnlog.projections.context.entry import SEQ, Entry
from turnlog.projections.context.rules.budget import UNLIMITED
from turnlog.projections.context.rules.exchanges import Exchanges


def capped(
    entries: list[Entry], policy: Policy, exchanges: Exchanges, is_answered: bool
) -> list[Entry]:
    is_windowed = policy.strategy == "sliding" or not policy.group_context_sharing
    window = policy.message_limit if is_windowed and policy.strategy != "none" else None
    if window is None and policy.max_history_messages is None:
        return entries
    turn = len(entries) if is_answered else bisect_left(entries, exchanges.asked, key=SEQ)
    limits = [policy.max_history_messages]
    if window is not None:  # the question and its turn count towards this one
        has_question = exchanges.asked != UNLIMITED
        limits.append(window - has_question - sum(entry.size for entry in entries[turn:]))
    most = min(limit for limit in limits if limit is not None)
    sizes = list(accumulate([entry.size for entry in reversed(entries[:turn])]))
    n = turn - bisect_right(sizes, most)
    return entries[exchanges.start_from(entries, n) :] if n else entries
