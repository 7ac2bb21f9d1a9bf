"""How much recall may add, and what it repeats inside a tool loop."""

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import still_visible
from turnlog.engine.model.events import MessageAdded, RequestRecorded
from turnlog.engine.request.context import Recalled
from turnlog.projections.context.rules.budget import Budget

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
