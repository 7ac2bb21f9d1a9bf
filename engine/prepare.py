"""From a question to its context: quotes, compaction, recall.

Most turns need none of the slow steps, and are decided at once on the committing thread. One that
does raises `Unready`, and its caller comes back with more `Effort`.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

from turnlog.engine import compaction, decisions
from turnlog.engine.events import HistoryTruncated, MessageAdded
from turnlog.engine.log.head import Draft
from turnlog.engine.messages import NewMessage
from turnlog.engine.parts import text_of
from turnlog.engine.request.context import Context, Contexts, Needs


class Effort(Enum):
    QUICK = auto()
    """Do nothing slow."""
    OFFLINE = auto()
    """Search the log, and summarise by extraction."""
    BEFORE_SUMMARIZER = auto()
    """Search the log, but stop if a summary is due."""
    DURING_SUMMARIZER = auto()
    """Search the log, and leave compaction to the summariser that is at work."""
    AFTER_SUMMARIZER = auto()
    """Search the log, and make do with the summary that there is."""


class Unready(Exception):
    """`context` is set if a summary is what stands in the way."""

    def __init__(self, context: Context | None = None) -> None:
        self.context = context


def add_question(
    draft: Draft, contexts: Contexts, question: NewMessage, quotes: Sequence[int], effort: Effort
) -> MessageAdded:
    text = text_of(question.content)
    if quotes or not (draft.policy.recall and draft.state.messages and contexts.points_back(text)):
        return decisions.ask(draft, question, quotes)
    if effort is Effort.QUICK:
        raise Unready
    referent = contexts.referent(draft, text, decisions.member_of(question))
    return decisions.ask(draft, question, [referent] if referent else [], detected=True)


def settle(draft: Draft, contexts: Contexts, needs: Needs, effort: Effort) -> Context:
    """The context for the next request, after any compaction and recall that it calls for."""
    context = contexts.build(draft, needs)
    if effort is Effort.QUICK and (context.due or context.recall_room):
        raise Unready
    if context.due and effort is not Effort.DURING_SUMMARIZER:
        _compact(draft, contexts, context, effort)
        context = contexts.build(draft, needs)
    if context.recall_room and (recalled := contexts.recall(draft, context)):
        return contexts.build(draft, needs, recalled)
    return context


def _compact(draft: Draft, contexts: Contexts, context: Context, effort: Effort) -> None:
    strategy = draft.policy.strategy
    if strategy != "truncate":
        if effort is Effort.BEFORE_SUMMARIZER:
            raise Unready(context)
        if effort is Effort.AFTER_SUMMARIZER and strategy == "summarize":
            return  # the context leaves out what does not fit, and the next turn tries again
        offline = effort is Effort.OFFLINE
        if offline and compaction.extract_summary(draft, contexts, context.due, context.budget):
            return
    draft.record(HistoryTruncated(**draft.stamp(), through=context.due))
