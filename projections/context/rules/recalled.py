"""How much recall may add, and what it repeats inside a tool loop."""

from collections.abc import Sequence
from dataclasses import replace

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import MessageAdded, RequestRecorded
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.context import Context, Recalled
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.entry import Entry
from turnlog.projections.context.merged import before_question
from turnlog.projections.context.rules.budget import Budget, size

_SHARE = 4
_TOKENS_WITH_NO_BUDGET = 1_000
_LEAST_ROOM = 64


def recall_room(conversation: ConversationAt, budget: Budget, room: int, context: Context) -> int:
    """0 if there is no older history to recall, or too little room for it."""
    policy = conversation.policy
    has_older = context.start > max(conversation.state.cleared, 1)
    if not (policy.recall and policy.include_history and has_older):
        return 0
    share = budget.capacity // _SHARE if budget.tokens else _TOKENS_WITH_NO_BUDGET
    room = min(room, share - context.kept.latest_tokens)
    return room if room >= _LEAST_ROOM else 0


def lasting_room(conversation: ConversationAt, budget: Budget, room: int, context: Context) -> int:
    """As much of the `room` as a tool loop will still have just before its next compaction."""
    above = (1 - conversation.policy.threshold) * budget.capacity - context.kept.latest_tokens
    return max(min(room, int(above)), 0)


def last_of_loop(conversation: ConversationAt, question: MessageAdded) -> RequestRecorded | None:
    """The tool loop's last request, whose recall is sent again so that the prefix holds."""
    state = conversation.state
    if state.request < question.seq:
        return None
    request = conversation.event(state.request, RequestRecorded)
    if request.question != question.seq or request.erased or state.floor > request.seq:
        return None
    return request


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
    fitted = sorted(recalled, key=_seq)
    text = _worded(fitted)
    if (tokens := size(text, count)) > room:
        # In a tool loop it is cut well below the room, so that the next steps need not cut again.
        is_loop = conversation.state.request > question.seq
        most = lasting_room(conversation, budget, room, context) if is_loop else room
        while fitted and tokens > most:
            fitted = sorted(
                recalled[: min(len(fitted) * most // tokens, len(fitted) - 1)], key=_seq
            )
            tokens = size(text := _worded(fitted), count)
    if not fitted:
        return context
    estimate = context.estimate + tokens
    blocks = before_question(context.blocks, question, text)
    tokens = budget.as_counted(estimate)
    return replace(context, blocks=blocks, tokens=tokens, estimate=estimate, recalled=fitted)


def _seq(found: Recalled) -> int:
    return found.message.seq


def _worded(recalled: Sequence[Recalled]) -> Text:
    lines = [wording.excerpt(found.message, found.spans) for found in recalled]
    return wording.quoted("recalled", wording.dated([found.message for found in recalled], lines))
