"""The context projection, as the engine's `ContextPort`."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.context import Context, ContextSpec, Recalled
from turnlog.engine.request.text import Text
from turnlog.projections.context import pointing, wording
from turnlog.projections.context.account import account_of
from turnlog.projections.context.compose import compose
from turnlog.projections.context.cut import Strategy, due_through
from turnlog.projections.context.layout import Layout, lay_out
from turnlog.projections.context.recall import Ranker, Scope, fit_recalled, recall
from turnlog.projections.context.rules.budget import size
from turnlog.projections.context.rules.recalled import recall_room, recall_share, recalled_before

if TYPE_CHECKING:
    from collections.abc import Callable

_SEARCH_HITS = 8


class ContextBuilder:
    def __init__(
        self, count: Counter, ranker: Callable[[], Ranker], strategy: Strategy | None = None
    ) -> None:
        """`ranker` is called when one is first needed."""
        self.count, self._ranker, self._strategy = count, ranker, strategy

    def build(
        self,
        conversation: ConversationAt,
        spec: ContextSpec,
        recalled: Sequence[Recalled] | None = None,
    ) -> Context:
        layout = lay_out(conversation, spec, self.count)
        question, budget, start = layout.question, layout.budget, layout.start
        room = 0
        if question and not layout.allowed.is_answered:
            room = recall_room(conversation, budget, layout.room, start)
            if room and recalled is None:
                recalled = recalled_before(conversation, question.message)
        text, fitted = _fitted(layout, recalled or (), room)
        blocks, unused = compose(layout, text, closing=not spec.preview)
        estimate = budget.capacity - layout.room - unused + size(text, self.count)
        summary = layout.sent.summary.event
        return Context(
            system=layout.fixed.system,
            blocks=blocks,
            tokens=ceil(estimate * budget.scale - 1e-6),
            estimate=estimate,
            budget=budget.tokens,
            question=question.seq if question else 0,
            summary=summary.seq if summary else 0,
            account=account_of(layout),
            recalled=fitted,
            passages=layout.passages.numbers,
            start=start,
            due=due_through(layout, self._strategy),
            recall_room=room if recalled is None else 0,
        )

    def recall(self, conversation: ConversationAt, context: Context) -> list[Recalled]:
        question = conversation.event(context.question, MessageAdded)
        scope = Scope(conversation, min(context.start, question.seq), question.member)
        summary = conversation.summary if context.summary else None
        found = recall(self._ranker(), scope, question.text, context.recall_room)
        # An extracted summary may have a whole message already.
        told = {line.partition("]: ")[2] for line in summary.text.split("\n")} if summary else ()
        return [item for item in found if item.message.text.strip() not in told]

    def search(
        self, conversation: ConversationAt, query: str, member: str | None
    ) -> list[MessageAdded]:
        scope = Scope(conversation, conversation.state.question, member)
        return list(scope.best(self._ranker(), query, _SEARCH_HITS))

    def points_back(self, text: str) -> bool:
        return pointing.points_back(text)

    def referent(self, conversation: ConversationAt, text: str, member: str | None) -> int | None:
        return pointing.referent(
            self._ranker(), Scope(conversation, conversation.state.seq + 1, member), text
        )

    def extract(self, previous: str, messages: Sequence[MessageAdded], tokens: int) -> str:
        from turnlog.projections.context.extract import extract

        return extract(previous, messages, tokens, self.count)

    def transcript(self, messages: Sequence[MessageAdded], tokens: int) -> Text:
        return wording.quoted("transcript", wording.dated_lines(messages, tokens, self.count))


def _fitted(layout: Layout, recalled: Sequence[Recalled], room: int) -> tuple[Text, list[Recalled]]:
    if not (room and recalled):
        return Text(), []
    sent = {message.seq for message in (*layout.fixed.pins, *layout.sent.quotes.messages)}
    fresh = [found for found in recalled if found.message.seq not in sent]
    return fit_recalled(fresh, room, recall_share(layout.budget) // 2, layout.count)
