"""Beginning a turn: the question is moderated, and recorded once no other turn is running."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from turnlog.engine import decisions, withdrawals
from turnlog.engine import events as e
from turnlog.engine.errors import ConversationClosed
from turnlog.engine.handle import Handle
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.messages import NewMessage
from turnlog.engine.parts import text_of
from turnlog.engine.prepare import Effort, Unready, add_question
from turnlog.engine.request.record import Request
from turnlog.engine.turn import lease
from turnlog.engine.turn.gate import judge
from turnlog.engine.turn.requesting import Requesting
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.steps import Steps, Verdict
from turnlog.engine.turn.watch import POLL_SECONDS


@dataclass(frozen=True, slots=True)
class Ask:
    """A new `question`, or with none, the one that the message `again` (or the last) is part of."""

    question: NewMessage | None
    quotes: Sequence[int] = ()
    again: int | None = None


@dataclass(frozen=True, slots=True)
class Begun:
    question: e.MessageAdded
    head: Head
    request: Request | None = None
    reply: e.MessageAdded | None = None
    """Set if there is nothing left to do: the question was blocked, or was answered before."""


class _Busy(Exception):
    pass


class Beginning:
    def __init__(
        self,
        runtime: Runtime,
        handle: Handle,
        steps: Steps,
        ask: Ask,
        requesting: Requesting | None,
    ) -> None:
        self._runtime, self._handle, self._steps, self._ask = runtime, handle, steps, ask
        self._requesting = requesting
        self._started: e.TurnStarted | None = None
        self._abandoned = False

    async def begin(self) -> Begun:
        verdict = None
        if self._steps.moderator and self._ask.question:
            verdict = await judge_question(self._steps, self._ask.question)
        while True:
            try:
                with anyio.CancelScope(shield=True):
                    return await self._record_question(verdict)
            except _Busy:  # another process has a turn running here
                await anyio.sleep(POLL_SECONDS)
            except ConversationClosed:
                if begun := await anyio.to_thread.run_sync(self._answered_before):
                    return begun
                raise
            except anyio.get_cancelled_exc_class():  # asyncio's own cancel goes through a shield
                self._abandoned = True
                with anyio.CancelScope(shield=True):
                    await self._handle.journal.awrite(self._handle, self._close_if_begun)
                raise

    def _close_if_begun(self, draft: Draft) -> None:
        if draft.state.turn and draft.event(draft.state.turn, e.TurnStarted) == self._started:
            lease.close_now(draft)

    def _answered_before(self) -> Begun | None:
        """A retry of the turn that ended its conversation still gets its reply."""
        now, asked = self._handle.draft(), self._ask.question
        question = decisions.written_before(now, asked) if asked and not now.state.deleted else None
        reply = reply_to(now, question.seq) if question else None
        return Begun(question, now, reply=reply) if question and reply else None

    async def _record_question(self, verdict: Verdict | None) -> Begun:
        handle, quick = self._handle, not self._steps.guided
        try:
            return await handle.awrite(lambda d: self._open(d, verdict, Effort.QUICK, quick))
        except Unready:
            return await anyio.to_thread.run_sync(
                handle.write, lambda draft: self._open(draft, verdict, Effort.OFFLINE, False)
            )

    def _open(self, draft: Draft, verdict: Verdict | None, effort: Effort, request: bool) -> Begun:
        ask, contexts = self._ask, self._runtime.contexts
        question = decisions.written_before(draft, ask.question) if ask.question else None
        if question and (reply := reply_to(draft, question.seq)):
            return Begun(question, draft, reply=reply)
        if draft.state.turn or self._abandoned:
            raise _Busy
        blocked = verdict is not None and verdict.blocked
        if ask.question is None:
            question = withdrawals.rewind(draft, ask.again)
        elif question is None and verdict and blocked:
            question = decisions.reject(draft, ask.question, verdict)
        elif question is None:
            question = add_question(draft, contexts, ask.question, ask.quotes, effort)
            if verdict:
                decisions.record_verdict(draft, question, verdict)
        self._started = draft.record(e.TurnStarted(**draft.stamp(), question=question.seq))
        turn = self._started.seq
        if blocked:
            refusal = NewMessage.of("assistant", self._steps.refusal, status="rejected", turn=turn)
            return Begun(question, draft, reply=decisions.add_message(draft, refusal))
        if self._requesting and request:
            return Begun(question, draft, self._requesting.record(draft, question.seq, effort))
        if self._requesting:  # raises, before anything is written, if the question cannot fit
            contexts.build(draft, self._requesting.needs(question.seq))
        return Begun(question, draft)


def reply_to(head: Head, question: int) -> e.MessageAdded | None:
    """The reply that ended the turn which began with a question."""
    turn = next(head.oldest(e.TurnStarted, question, question + 2), None)
    return ending_of(head, turn.seq) if turn and turn.question == question else None


def ending_of(head: Head, turn: int) -> e.MessageAdded | None:
    if turn == head.state.turn:
        return None
    return next((m for m in head.oldest(e.MessageAdded, turn) if m.turn == turn), None)


async def judge_question(steps: Steps, question: NewMessage) -> Verdict:
    assert steps.moderator
    with anyio.move_on_after(steps.timeout):
        said = (question.extra.get("speaker"), text_of(question.content))
        return await judge(steps.moderator, "\n".join(filter(None, said)))
    return Verdict(True, "the moderator did not answer in time")
