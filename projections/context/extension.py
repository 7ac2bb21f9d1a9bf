"""The next context as the last one with a reply and a question added, where that is all it takes.

It gives exactly what the rules would, and gives up wherever one of them might have a say.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.policy import Policy
from turnlog.engine.model.state import State
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.account import Account
from turnlog.engine.request.blocks import Block
from turnlog.engine.request.context import Context, ContextSpec
from turnlog.projections.context.account import plain_account
from turnlog.projections.context.cut import above_threshold
from turnlog.projections.context.entry import Entry, tokens_in
from turnlog.projections.context.layout import Layout
from turnlog.projections.context.rules.budget import Budget, budget_of
from turnlog.projections.context.rules.window import Window, window_of

_MORE_THAN_RECENT = 4
"""A window that has slid is extended only if it has this many messages more than the policy
preserves. Then none of the preserved ones can have been dropped or clipped."""


class Extensible(NamedTuple):
    """A `context` that ends on its `question`, and has nothing for that turn alone.

    `room` is what its layout left over. `exceptions` is its account after the verbatim range. It
    `has_slid` if a sliding window has left history out.
    """

    settings: tuple[object, ...]
    context: Context
    question: Entry
    budget: Budget
    room: int
    exceptions: Account
    has_slid: bool
    message_count: int
    above_threshold: int


def extensible(layout: Layout, spec: ContextSpec, context: Context) -> Extensible | None:
    """`context` is the layout's, with no recall."""
    conversation, question, budget = layout.conversation, layout.question, layout.budget
    policy, state, blocks = conversation.policy, conversation.state, context.blocks
    if question is None or blocks[-1] is not question or not _goes_by_tokens_alone(policy):
        return None
    if layout.sent.kept != layout.wanted.kept:
        return None
    if state.guidance > question.seq or state.floor > question.seq or layout.window.unpaired:
        return None
    if (
        spec.tail
        or not spec.compacts
        or question.without_attachments
        or question.seq in state.withheld
    ):
        return None
    fates = [fate for _, _, fate in context.account]
    exceptions = context.account[fates.index("verbatim") + 1 :]
    has_slid = layout.demand > budget.capacity or not layout.exchanges.is_whole
    if has_slid and not (
        _may_slide(conversation, exceptions) and _starts_exchange(blocks, 0, policy)
    ):
        return None
    settings = _settings(state, spec)
    counts = (state.messages, above_threshold(layout))
    return Extensible(
        settings, context, question, budget, layout.room, exceptions, has_slid, *counts
    )


def extended(
    last: Extensible, conversation: ConversationAt, spec: ContextSpec, count: Counter
) -> Extensible | None:
    state, policy = conversation.state, conversation.policy
    if last.settings != _settings(state, spec) or state.guidance > last.question.seq:
        return None
    budget = budget_of(conversation, spec)
    gained = budget.capacity - last.budget.capacity
    window = window_of(conversation, budget.capacity, count)
    added = _added(window, last.question, spec.question or state.question)
    if added is None or (last.has_slid and gained > 0):
        return None
    if state.messages != last.message_count + len(added):  # such as a late result for an old call
        return None

    before = last.context
    blocks = [*before.blocks, *added]
    growth = tokens_in(added)
    room = last.room + gained
    if policy.strategy != "sliding":
        demand = budget.capacity - room + growth - last.above_threshold
        is_due = demand > policy.threshold * budget.capacity
        if is_due or window.start > state.floor:
            return None
    dropped = 0
    while growth > room:
        pair = blocks[dropped : dropped + 2]
        if not (_may_slide(conversation, last.exceptions) and _is_exchange(pair)):
            return None
        growth -= tokens_in(cast(list[Entry], pair))
        dropped += 2
    if dropped and not _starts_exchange(blocks, dropped, policy):
        return None
    del blocks[:dropped]

    question = added[-1] if added else last.question
    start = cast(Entry, blocks[0]).seq if dropped else before.start
    estimate = before.estimate + growth
    account = [*plain_account(conversation, start, before.summary), *last.exceptions]
    context = Context(
        *(before.system, blocks, budget.as_counted(estimate), estimate, budget.tokens),
        *(question.seq, before.summary, account),
        start=start,
        kept=before.kept,
        unsure=before.unsure,
    )
    has_slid = last.has_slid or dropped > 0
    return Extensible(
        last.settings,
        context,
        question,
        budget,
        room - growth,
        last.exceptions,
        has_slid,
        state.messages,
        last.above_threshold,
    )


def _settings(state: State, spec: ContextSpec) -> tuple[object, ...]:
    """All that shapes a context, beside its messages and the model's count of tokens."""
    history = (state.withdrawals, state.cleared, state.floor, state.summary, state.kept, state.pins)
    withheld = (state.withheld, state.withheld_attachments, spec.model, spec.compacts, spec.tail)
    return *history, *withheld, state.policy, state.prompt, state.skills, spec.reserved


def _goes_by_tokens_alone(policy: Policy) -> bool:
    is_capped = policy.message_limit is not None or policy.max_history_messages is not None
    leaves_out = not (policy.include_history and policy.group_context_sharing)
    return policy.preserve_system_prompt and not (is_capped or leaves_out)


def _added(window: Window, last_question: Entry, asked: int) -> list[Entry] | None:
    """What follows the last question: nothing, or a reply and the new question, in plain text."""
    entries = window.entries
    if window.unpaired or not entries or entries[-1].seq != asked:
        return None
    if entries[-1] is last_question:
        return []
    if len(entries) < 3 or entries[-3] is not last_question:
        return None
    reply, question = added = entries[-2:]
    is_plain = reply.plain_message and question.plain_message and not question.message.quotes
    return added if is_plain and (reply.role, question.role) == ("assistant", "user") else None


def _may_slide(conversation: ConversationAt, exceptions: Account) -> bool:
    state = conversation.state
    has_more_than_history = exceptions or state.summary or state.pins
    return conversation.policy.strategy == "sliding" and not has_more_than_history


def _is_exchange(pair: Sequence[Block]) -> bool:
    return len(pair) == 2 and bool(pair[0].plain_message and pair[1].plain_message)


def _starts_exchange(blocks: Sequence[Block], n: int, policy: Policy) -> bool:
    """Whether a window may start there, and hold more than the recent messages."""
    is_long = len(blocks) - n >= policy.preserve_recent_messages + _MORE_THAN_RECENT
    return is_long and blocks[n].plain_message is not None and blocks[n].role == "user"
