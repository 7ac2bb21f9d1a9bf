"""Beginning a turn: the question is moderated, and recorded once no other turn is running."""

from __future__ import annotations

from dataclasses import dataclass

import anyio

from turnlog.engine.decide import exchange, lease, withdrawals
from turnlog.engine.decide.plan import Again, Found, Incoming, Need, accept_question, next_request
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.journal import Postponed
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import ConversationClosed
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.request.ports import ContextPort
from turnlog.engine.request.record import Request, RequestSpec
from turnlog.engine.turn.effects import Effects
from turnlog.engine.turn.interrupts import POLL_SECONDS
from turnlog.engine.turn.steps import Steps


@dataclass(frozen=True, slots=True)
class Begun:
    """`request` is set if the first could share the question's commit. `reply` is set if there is
    nothing left to do: the question was blocked, or was answered before."""

    question: e.MessageAdded
    conversation: ConversationAt
    request: Request | None = None
    reply: e.MessageAdded | None = None


class _Busy(Postponed):
    """Another process has a turn running here."""


async def begin(effects: Effects, spec: RequestSpec | None, asked: Incoming | Again) -> Begun:
    ref, steps = effects.ref, effects.steps
    if isinstance(asked, Incoming):
        asked = asked._replace(verdict=await effects.moderate(asked.message))
    opening = _Opening(effects.runtime.contexts, steps, spec, asked)
    while True:
        try:
            with anyio.CancelScope(shield=True):
                if isinstance(begun := await effects.until_ready(opening.decide), Begun):
                    return begun
        except ConversationClosed:
            if answered := await effects.run(_answered_before, ref, asked):
                return answered
            raise
        except anyio.get_cancelled_exc_class():  # asyncio's own cancel goes through a shield
            opening.is_abandoned = True
            with anyio.CancelScope(shield=True):
                await ref.journal.awrite(ref, opening.close_if_begun)
            raise
        await anyio.sleep(POLL_SECONDS)


class _Opening:
    """The decision that opens a turn. It remembers its event, in case its task is cancelled."""

    def __init__(
        self, contexts: ContextPort, steps: Steps, spec: RequestSpec | None, asked: Incoming | Again
    ) -> None:
        self._contexts, self._steps, self._spec, self._asked = contexts, steps, spec, asked
        self._started: e.TurnStarted | None = None
        self.is_abandoned = False

    def decide(self, draft: Draft, found: Found) -> Begun | _Busy | Need:
        asked = self._asked
        if answered := _answered_in(draft, asked):
            return answered
        if draft.state.turn or self.is_abandoned:
            return _Busy()
        question = (
            withdrawals.rewind(draft, asked.seq)
            if isinstance(asked, Again)
            else accept_question(draft, self._contexts, asked, found)
        )
        if isinstance(question, Need):
            return question
        self._started = draft.record(e.TurnStarted(**draft.stamp(), question=question.seq))
        if question.status == "rejected":
            refusal = NewMessage.of("assistant", self._steps.refusal, status="rejected")
            reply = exchange.record_reply(draft, refusal, turn=self._started.seq)
            return Begun(question, draft, reply=reply)
        return Begun(question, draft, self._first_request(draft, question.seq))

    def _first_request(self, draft: Draft, question: int) -> Request | None:
        """Raises `OverBudget`, before anything is written, if the question cannot fit."""
        if self._spec is None:
            return None
        spec = self._spec.answering(question)
        if self._steps.guided:  # the request must wait for what those steps add
            self._contexts.build(draft, spec.context)
            return None
        request = next_request(draft, self._contexts, spec, Found())
        return None if isinstance(request, Need) else request

    def close_if_begun(self, draft: Draft) -> None:
        if draft.state.turn and draft.event(draft.state.turn, e.TurnStarted) == self._started:
            lease.close_now(draft)


def _answered_before(ref: ConversationRef, asked: Incoming | Again) -> Begun | None:
    """A retry of the turn that ended its conversation still gets its reply."""
    draft = ref.draft()
    return None if draft.state.deleted else _answered_in(draft, asked)


def _answered_in(draft: Draft, asked: Incoming | Again) -> Begun | None:
    question = None if isinstance(asked, Again) else exchange.written_before(draft, asked.message)
    reply = reply_to(draft, question.seq) if question else None
    return Begun(question, draft, reply=reply) if question and reply else None


def reply_to(conversation: ConversationAt, question: int) -> e.MessageAdded | None:
    """The reply that ended the turn which began with a question."""
    turn = next(conversation.oldest(e.TurnStarted, question, question + 2), None)
    return ending_of(conversation, turn.seq) if turn and turn.question == question else None


def ending_of(conversation: ConversationAt, turn: int) -> e.MessageAdded | None:
    if turn == conversation.state.turn:
        return None
    return next((m for m in conversation.oldest(e.MessageAdded, turn) if m.turn == turn), None)
