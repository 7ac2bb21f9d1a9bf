"""Deciding what a context holds, by applying the rules in order. Recall gets what is left."""

from dataclasses import dataclass

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.context import ContextSpec
from turnlog.projections.context.entry import Entry
from turnlog.projections.context.rules.allowed import Allowed, allowed_history
from turnlog.projections.context.rules.budget import UNLIMITED, Budget, budget_of, stretched_to
from turnlog.projections.context.rules.caps import capped
from turnlog.projections.context.rules.exchanges import Exchanges
from turnlog.projections.context.rules.fixed import Fixed, fixed_part, guidance_of, question_of
from turnlog.projections.context.rules.giving_way import Yielding, give_way
from turnlog.projections.context.rules.kept import kept_of
from turnlog.projections.context.rules.passages import Passages, passages_within
from turnlog.projections.context.rules.quotes import Quotes, quotes_of
from turnlog.projections.context.rules.summary import Summary, summary_of
from turnlog.projections.context.rules.window import Window, window_of
from turnlog.projections.context.rules.withheld import with_allowed_attachments, withheld_from


@dataclass(slots=True)
class Layout:
    """`sent` is what fits of all that was `wanted`.

    `demand` is what the context would take if nothing gave way, and `room` is what is left over.
    """

    conversation: ConversationAt
    count: Counter
    budget: Budget
    window: Window
    question: Entry | None
    fixed: Fixed
    passages: Passages
    allowed: Allowed
    exchanges: Exchanges
    wanted: Yielding
    sent: Yielding
    demand: int
    room: int

    @property
    def start(self) -> int:
        """The seq from which history is sent."""
        history, allowed, window = self.sent.history, self.allowed.entries, self.window
        if self.exchanges.is_whole and len(history) == len(allowed):
            return max(window.start, 1)
        start = history[0].seq if history else self.conversation.state.seq + 1
        dropped = len(allowed) - len(history)
        if self.question and not (dropped and allowed[dropped - 1].seq > self.question.seq):
            return max(min(start, self.question.seq), window.start)
        return start


def lay_out(conversation: ConversationAt, spec: ContextSpec, count: Counter) -> Layout:
    """Raises `OverBudget`."""
    policy, state = conversation.policy, conversation.state
    budget, withheld = budget_of(conversation, spec), withheld_from(conversation, spec)
    capacity = budget.capacity
    window = window_of(conversation, capacity, count)

    seq = spec.question or state.question
    question = question_of(conversation, window, seq, count)
    question = question and with_allowed_attachments(question, withheld)
    member = question.message.member if question else None
    guidance = guidance_of(conversation, seq)
    allowed = allowed_history(conversation, window, question, member, withheld)
    is_answered = allowed.is_answered
    asked = question.tokens if question else 0
    room = capacity - asked
    fixed = fixed_part(conversation, guidance, member, spec.reserved, room, withheld, count)
    if is_answered and fixed.tokens + asked > capacity:  # it is now history like the rest
        question, asked = None, 0
        allowed = allowed_history(conversation, window, None, member, withheld)
    budget = stretched_to(fixed.tokens + asked, budget, policy)
    capacity = budget.capacity
    room = capacity - fixed.tokens - asked

    quotes, passages = Quotes(), Passages()
    if question and not is_answered:
        quotes = quotes_of(conversation, question.message, withheld, count)
        if guidance:
            passages = passages_within(guidance, room - quotes.tokens, capacity, count)
    room -= passages.tokens
    sent_anyway = [*quotes.messages, *fixed.pins, *([question.message] if question else [])]
    kept = kept_of(conversation, question.seq if question else UNLIMITED, withheld, count)
    summary = summary_of(conversation, sent_anyway, kept.words.text, count)
    if summary.event and not withheld.sends(summary.event.seq):
        summary = Summary()
    wanted = Yielding(allowed.entries, summary, quotes, kept)
    demand = capacity - room + wanted.tokens

    is_whole = window.start <= state.floor
    if policy.strategy == "none" and (demand > capacity or (budget.tokens and not is_whole)):
        what = "with the strategy `none`, the messages"
        raise budget.exceeded_by(what, max(demand, capacity + 1))
    asked_at = question.seq if question else UNLIMITED
    exchanges = Exchanges(asked_at, policy.preserve_recent_messages, is_whole)
    wanted = wanted._replace(history=capped(wanted.history, policy, exchanges, is_answered))
    sent = give_way(wanted, room, exchanges, capacity, count)
    return Layout(
        *(conversation, count, budget, window, question, fixed, passages, allowed, exchanges),
        wanted=wanted,
        sent=sent,
        demand=demand,
        room=room - sent.tokens,
    )
