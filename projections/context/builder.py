"""The context projection, as the engine's `ContextPort`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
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
from turnlog.projections.context.entry import UNSURE
from turnlog.projections.context.extension import extended, extensible
from turnlog.projections.context.layout import Layout, lay_out
from turnlog.projections.context.recall import Ranker, Scope, recall
from turnlog.projections.context.rules.recalled import (
    recall_room,
    recalled_before,
    with_recalled,
)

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
        """By extending the last context if it can, and else by the rules. Recall comes last."""
        last, count = conversation.last_context, self.count
        if last and (plain := extended(last, conversation, spec, count)):
            conversation.last_context = plain
            context, question, budget, room = (
                plain.context,
                plain.question,
                plain.budget,
                plain.room,
            )
        else:
            layout = lay_out(conversation, spec, count)
            context = self._composed(layout, spec)
            if not (self._strategy or context.due):
                conversation.last_context = extensible(layout, spec, context) or last
            if layout.question is None or layout.allowed.is_answered:
                return context
            question, budget, room = layout.question, layout.budget, layout.room
        if not (room := recall_room(conversation, budget, room, context.start)):
            return context
        if recalled is None:
            recalled = recalled_before(conversation, question.message)
        if recalled is None:
            return replace(context, recall_room=room)
        return with_recalled(conversation, context, question, recalled, budget, room, count)

    def _composed(self, layout: Layout, spec: ContextSpec) -> Context:
        blocks, unused = compose(layout, closing=not spec.preview)
        estimate = layout.budget.capacity - layout.room - unused
        summary = layout.sent.summary.event
        return Context(
            system=layout.fixed.system,
            blocks=blocks,
            tokens=layout.budget.as_counted(estimate),
            estimate=estimate,
            budget=layout.budget.tokens,
            question=layout.question.seq if layout.question else 0,
            summary=summary.seq if summary else 0,
            account=account_of(layout),
            passages=layout.passages.numbers,
            start=layout.start,
            due=due_through(layout, self._strategy) if spec.compacts else 0,
            unsure=sum(map(UNSURE, [*layout.sent.history, *filter(None, [layout.question])])),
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
