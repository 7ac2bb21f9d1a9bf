"""The context projection, as the engine's `Contexts` port."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING

from turnlog.engine.events import MessageAdded, RequestRecorded
from turnlog.engine.log.head import Head
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.request.context import Context, Needs, Recalled
from turnlog.engine.request.text import Text
from turnlog.engine.tokens import Counter
from turnlog.projections.context import pointing, wording
from turnlog.projections.context.compose import account, compose
from turnlog.projections.context.cut import Strategy, due_through
from turnlog.projections.context.layout import Layout
from turnlog.projections.context.recall import Ranker, Scope, fit_recalled, recall

if TYPE_CHECKING:
    from collections.abc import Callable

_RECALL_SHARE = 4
_RECALL_WITH_NO_BUDGET = 1_000
_LEAST_RECALL_ROOM = 64
_SEARCH_HITS = 8


class ContextBuilder:
    def __init__(
        self, count: Counter, ranker: Callable[[], Ranker], strategy: Strategy | None = None
    ) -> None:
        """`ranker` is called when one is first needed."""
        self.count, self._ranker, self._strategy = count, ranker, strategy

    def build(
        self, head: Head, needs: Needs, recalled: Sequence[Recalled] | None = None
    ) -> Context:
        layout = Layout(head, needs, self.count)
        question, start = layout.question, layout.start
        room = _recall_room(layout, start)
        if room and recalled is None:
            recalled = _recalled_before(head, question.seq if question else 0)
        text = Text()
        fitted: list[Recalled] = []
        if room and recalled:
            sent = {message.seq for message in (*layout.pins, *layout.quoted)}
            fresh = [found for found in recalled if found.message.seq not in sent]
            text, fitted = fit_recalled(fresh, room, _recall_share(layout) // 2, self.count)
        blocks, unused = compose(layout, text, closing=not needs.preview)
        estimate = layout.capacity - layout.room - unused + layout.size(text)
        return Context(
            system=layout.system,
            blocks=blocks,
            tokens=ceil(estimate * layout.scale - 1e-6),
            estimate=estimate,
            budget=layout.budget,
            question=question.seq if question else 0,
            summary=layout.summarized.seq if layout.summarized else 0,
            account=account(layout),
            recalled=fitted,
            passages=layout.passage_numbers,
            start=start,
            due=due_through(layout, self._strategy),
            recall_room=room if recalled is None else 0,
        )

    def recall(self, head: Head, context: Context) -> list[Recalled]:
        question = head.event(context.question, MessageAdded)
        scope = Scope(head, min(context.start, question.seq), question.member)
        summary = head.summary if context.summary else None
        found = recall(self._ranker(), scope, question.text, context.recall_room)
        # An extracted summary may have a whole message already.
        told = {line.partition("]: ")[2] for line in summary.text.split("\n")} if summary else ()
        return [item for item in found if item.message.text.strip() not in told]

    def search(self, head: Head, query: str, member: str | None) -> list[MessageAdded]:
        scope = Scope(head, head.state.question, member)
        return list(scope.best(self._ranker(), query, _SEARCH_HITS))

    def points_back(self, text: str) -> bool:
        return pointing.points_back(text)

    def referent(self, head: Head, text: str, member: str | None) -> int | None:
        return pointing.referent(self._ranker(), Scope(head, head.state.seq + 1, member), text)

    def extract(self, previous: str, messages: Sequence[MessageAdded], tokens: int) -> str:
        from turnlog.projections.context.extract import extract

        return extract(previous, messages, tokens, self.count)

    def transcript(self, messages: Sequence[MessageAdded], tokens: int) -> Text:
        return wording.quoted("transcript", wording.dated_lines(messages, tokens, self.count))


def _recall_share(layout: Layout) -> int:
    return layout.capacity // _RECALL_SHARE if layout.budget else _RECALL_WITH_NO_BUDGET


def _recall_room(layout: Layout, start: int) -> int:
    policy, state = layout.policy, layout.head.state
    if not (policy.recall and policy.include_history and layout.question) or layout.answered():
        return 0
    room = min(layout.room, _recall_share(layout))
    return room if room >= _LEAST_RECALL_ROOM and start > max(state.cleared, 1) else 0


def _recalled_before(head: Head, question: int) -> list[Recalled] | None:
    """Inside a tool loop, what the loop's last request recalled, so that its prefix holds."""
    if head.state.request < question:
        return None
    request = head.event(head.state.request, RequestRecorded)
    if request.question != question or request.erased or head.state.floor > request.seq:
        return None
    withdrawn, events = Withdrawn(head, request.seq), head.events_at(request.recalled)
    return [
        Recalled(message, reason)
        for seq, reason in zip(request.recalled, request.recall_reasons, strict=True)
        if isinstance(message := events[seq], MessageAdded) and seq not in withdrawn
    ]
