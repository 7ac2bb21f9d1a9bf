"""From a question to its context: a quote, compaction, recall.

Planning is part of a decision, so it does nothing slow. Where it needs something slow, it returns
that `Need`. `turn.effects` meets it, and plans again with what was `Found`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from turnlog.engine.decide import exchange
from turnlog.engine.decide.compaction import SummaryAttempt, take_in, truncate
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.journal import Postponed
from turnlog.engine.log.visible import still_visible
from turnlog.engine.model import events as e
from turnlog.engine.model.messages import NewMessage, Verdict
from turnlog.engine.model.parts import text_of
from turnlog.engine.request.context import Context, ContextSpec, Recalled, Recollection
from turnlog.engine.request.ports import ContextPort
from turnlog.engine.request.record import Request, RequestSpec, request_reply


class Need(Postponed):
    """Each has the draft as the plan saw it, with its uncommitted events."""


@dataclass(frozen=True, slots=True)
class NeedsReferent(Need):
    """The question points back at an earlier reply, which must be looked for."""

    draft: Draft
    text: str
    member: str | None


@dataclass(frozen=True, slots=True)
class NeedsSummary(Need):
    draft: Draft
    through: int
    budget: int


@dataclass(frozen=True, slots=True)
class NeedsRecall(Need):
    draft: Draft
    context: Context


class Found(NamedTuple):
    """None is what has not been looked for. A `referent` of 0 is one that was not found."""

    referent: int | None = None
    summary: SummaryAttempt | None = None
    recollection: Recollection | None = None


class Incoming(NamedTuple):
    """A user's message that is to be answered, with what it quotes and the moderator's verdict."""

    message: NewMessage
    quotes: Sequence[int] = ()
    verdict: Verdict | None = None


@dataclass(frozen=True, slots=True)
class Again:
    """Answer again the question that message `seq`, or the last, belongs to."""

    seq: int | None


def accept_question(
    draft: Draft, contexts: ContextPort, incoming: Incoming, found: Found
) -> e.MessageAdded | NeedsReferent:
    message, quotes, verdict = incoming
    if (verdict and verdict.blocked) or exchange.written_before(draft, message):
        return exchange.accept(draft, message, verdict)
    is_detected = not quotes and _points_back(draft, contexts, message)
    if is_detected:
        if found.referent is None:
            return NeedsReferent(draft, text_of(message.content), message.member)
        quotes = [reply.seq for reply in still_visible(draft, [found.referent], message.member)]
    for seq in quotes:
        exchange.quote(draft, seq, message.member, is_detected)
    return exchange.accept(draft, message, verdict, quotes=tuple(quotes))


def _points_back(draft: Draft, contexts: ContextPort, message: NewMessage) -> bool:
    if not (draft.policy.recall and draft.state.messages):
        return False
    return contexts.points_back(text_of(message.content))


def plan(draft: Draft, contexts: ContextPort, spec: ContextSpec, found: Found) -> Context | Need:
    """The context for the next request. It records any compaction that this takes.

    Raises `OverBudget`.
    """
    if found.summary:
        take_in(draft, found.summary)
    recalled = _recalled(draft, spec, found.recollection)
    context = contexts.build(draft, spec, recalled)
    while context.keeping:
        draft.record(context.keeping.model_copy(update=draft.stamp()))
        context = contexts.build(draft, spec, recalled)
    if context.due and draft.policy.strategy == "truncate":
        truncate(draft, context.due)
        context = contexts.build(draft, spec, recalled)
    elif context.due and found.summary is None:
        return NeedsSummary(draft, context.due, context.budget)
    if found.recollection and found.recollection.embedder:
        context = replace(context, embedder=found.recollection.embedder)
    return NeedsRecall(draft, context) if context.recall_room else context


def next_request(
    draft: Draft, contexts: ContextPort, spec: RequestSpec, found: Found
) -> Request | Need:
    context = plan(draft, contexts, spec.context, found)
    return context if isinstance(context, Need) else request_reply(draft, spec, context)


def _recalled(
    draft: Draft, spec: ContextSpec, recollection: Recollection | None
) -> Sequence[Recalled] | None:
    """Without any message that was withdrawn or erased while recall was at work."""
    if recollection is None:
        return None
    if recollection.hash == draft.base.hash:
        return recollection.recalled
    question = spec.question or draft.state.question
    member = draft.event(question, e.MessageAdded).member if question else None
    by_seq = {found.message.seq: found for found in recollection.recalled}
    still = still_visible(draft, list(by_seq), member)
    return [by_seq[message.seq] for message in still if message.usable]
