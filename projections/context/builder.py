"""The context projection, as the engine's `ContextPort`."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from turnlog.engine.decide.compaction import tokens_read
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import still_visible
from turnlog.engine.model.events import HistoryKept, MessageAdded
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.context import Context, ContextSpec, Recalled, Recollection, recalled_by
from turnlog.engine.request.text import Text
from turnlog.projections.context import pointing, wording
from turnlog.projections.context.account import account_of
from turnlog.projections.context.compose import compose
from turnlog.projections.context.cut import Strategy, due_through, shares_of
from turnlog.projections.context.entry import SEQ, UNSURE
from turnlog.projections.context.extension import extended, extensible
from turnlog.projections.context.keeping.choice import keep
from turnlog.projections.context.layout import Layout, lay_out
from turnlog.projections.context.recall import Ranker, Scope, candidates
from turnlog.projections.context.rules.kept import keeps
from turnlog.projections.context.rules.recalled import (
    last_of_loop,
    lasting_room,
    recall_room,
    with_recalled,
)
from turnlog.projections.context.worth import worth_recalling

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
            if not (self._strategy or context.due or context.keeping):
                conversation.last_context = extensible(layout, spec, context) or last
            if layout.question is None or layout.allowed.is_answered:
                return context
            question, budget, room = layout.question, layout.budget, layout.room
        if not (room := recall_room(conversation, budget, room, context)):
            return context
        if recalled is None and (request := last_of_loop(conversation, question.message)):
            shown = still_visible(conversation, request.recalled, question.message.member)
            recalled = recalled_by(request, shown)
            context = replace(context, embedder=request.embedder)
        if recalled is None:
            if conversation.state.request > question.seq:
                room = lasting_room(conversation, budget, room, context)
            return replace(context, recall_room=room)
        return with_recalled(conversation, context, question, recalled, budget, room, count)

    def _composed(self, layout: Layout, spec: ContextSpec) -> Context:
        blocks, unused = compose(layout, closing=not spec.preview)
        estimate = layout.budget.capacity - layout.room - unused
        summary = layout.sent.summary.event
        due, keeping = self._compaction(layout) if spec.compacts else (0, None)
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
            due=due,
            kept=layout.sent.kept.sent,
            keeping=keeping,
            unsure=sum(map(UNSURE, [*layout.sent.history, *filter(None, [layout.question])])),
        )

    def _compaction(self, layout: Layout) -> tuple[int, HistoryKept | None]:
        """The seq through which history is due to be summarised, or else what to keep first."""
        conversation, entries = layout.conversation, layout.allowed.entries
        if self._strategy or not keeps(conversation.policy):
            return due_through(layout, self._strategy), None
        state = conversation.state
        done = conversation.event(state.kept, HistoryKept).through if state.kept else 0
        if state.floor > max(done + 1, state.cleared):  # a summary has moved it
            return 0, keep(
                conversation, state.floor - 1, shares_of(layout, entries), entries, self.count
            ).event
        due = due_through(layout, None)
        cut = bisect_right(entries, due, key=SEQ)
        if not due or not all(
            entry.calls or entry.message.role == "user" for entry in entries[:cut]
        ):
            return due, None
        keeping = keep(
            conversation, due, shares_of(layout, entries[cut:]), entries[cut:], self.count
        )
        return (due, None) if keeping.needs_summary else (0, keeping.event)

    def recall(self, conversation: ConversationAt, context: Context) -> Recollection:
        question = conversation.event(context.question, MessageAdded)
        scope = Scope(conversation, min(context.start, question.seq), question.member)
        scope.in_view = {*context.kept.whole, *conversation.state.pins, *question.quotes}
        found = candidates(self._ranker(), scope, question.text, context.recall_room)
        # An extracted summary may have a whole message already.
        summary = conversation.summary if context.summary else None
        told = {line.partition("]: ")[2] for line in summary.text.split("\n")} if summary else ()
        fresh = [item for item in found if item.message.text.strip() not in told]
        recalled = worth_recalling(fresh, question.text, context.recall_room, self.count)
        return Recollection(recalled, scope.embedder)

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
        lines = [wording.line(m, tokens_read(m, tokens), self.count) for m in messages]
        return wording.quoted("transcript", wording.dated(messages, lines))
