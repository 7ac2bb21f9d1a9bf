"""How much recall may add, and what it repeats inside a tool loop."""

from collections.abc import Sequence
from dataclasses import replace

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import still_visible
from turnlog.engine.model.events import MessageAdded, RequestRecorded
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.context import Context, Recalled
from turnlog.projections.context.entry import Entry
from turnlog.projections.context.merged import before_question
from turnlog.projections.context.recall import fit_recalled
from turnlog.projections.context.rules.budget import Budget, size

_SHARE = 4
_TOKENS_WITH_NO_BUDGET = 1_000
_LEAST_ROOM = 64


def recall_share(budget: Budget) -> int:
    return budget.capacity // _SHARE if budget.tokens else _TOKENS_WITH_NO_BUDGET


def recall_room(conversation: ConversationAt, budget: Budget, room: int, start: int) -> int:
    """0 if there is no history before `start` to recall, or too little room for it."""
    policy = conversation.policy
    has_older = start > max(conversation.state.cleared, 1)
    room = min(room, recall_share(budget))
    return (
        room
        if policy.recall and policy.include_history and has_older and room >= _LEAST_ROOM
        else 0
    )


def recalled_before(conversation: ConversationAt, question: MessageAdded) -> list[Recalled] | None:
    """What the tool loop's last request recalled, so that its prefix holds."""
    state = conversation.state
    if state.request < question.seq:
        return None
    request = conversation.event(state.request, RequestRecorded)
    if request.question != question.seq or request.erased or state.floor > request.seq:
        return None
    reasons = dict(zip(request.recalled, request.recall_reasons, strict=True))
    messages = still_visible(conversation, request.recalled, question.member)
    return [Recalled(message, reasons[message.seq]) for message in messages]


def with_recalled(
    conversation: ConversationAt,
    context: Context,
    question: Entry,
    recalled: Sequence[Recalled],
    budget: Budget,
    room: int,
    count: Counter,
) -> Context:
    """What fits goes just before the question, where it does not disturb the cached prefix."""
    sent = {*conversation.state.pins, *question.message.quotes}
    fresh = [found for found in recalled if found.message.seq not in sent]
    text, fitted = fit_recalled(fresh, room, recall_share(budget) // 2, count)
    if not fitted:
        return context
    estimate = context.estimate + size(text, count)
    blocks = before_question(context.blocks, question, text)
    tokens = budget.as_counted(estimate)
    return replace(context, blocks=blocks, tokens=tokens, estimate=estimate, recalled=fitted)
