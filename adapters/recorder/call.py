"""A call whose request is recorded, and whose response is still to come."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from turnlog.adapters.recorder.request import ClientRequest
from turnlog.engine.decide import exchange, withdrawals
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import ConversationClosed
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.policy import Policy
from turnlog.engine.request.record import Request


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """`request.body` is to be sent."""

    call: ClientRequest
    request: Request
    _ref: ConversationRef

    @property
    def conversation(self) -> str:
        return self._ref.name

    async def finish(self, reply: NewMessage, status: int, raw: str) -> None:
        """Record what came back, unless the conversation was ended or deleted meanwhile.

        `status` is 0 if the provider never responded. `raw` is `ResponseRecorded.text`.
        """
        with suppress(ConversationClosed):
            await self._ref.awrite(partial(self._record, reply, status, raw))

    def _record(self, reply: NewMessage, status: int, raw: str, draft: Draft) -> None:
        request = draft.event(self.request.event.seq, e.RequestRecorded)
        if request.erased:  # the reply may repeat what a purge has just taken from its request
            usage = reply.extra.get("usage")
            reply, raw = NewMessage.of("assistant", "", status="interrupted", usage=usage), ""
        is_overtaken = _is_overtaken(draft, request)
        seq = exchange.record_reply(draft, reply, request).seq
        if status:
            draft.record(
                e.ResponseRecorded(**draft.stamp(), request=request.seq, status=status, text=raw)
            )
        if is_overtaken:
            withdrawals.withdraw(draft, "regenerated", seq, seq)
        elif not self._holds_every_round(draft.policy):
            exchange.conclude(draft)

    def _holds_every_round(self, policy: Policy) -> bool:
        """Such a client would bring them all back, and each call would end one more copy."""
        return sum(key.role == "user" for key in self.call.keys) >= max(policy.max_rounds, 2)


def _is_overtaken(draft: Draft, request: e.RequestRecorded) -> bool:
    """Whether a later call has retried this one, edited its question, or brought its reply."""
    if draft.state.request == request.seq:
        return False
    following = next(draft.oldest(e.MessageAdded, request.seq), None)
    return (
        draft.event(draft.state.request, e.RequestRecorded).question == request.question
        or request.question in Withdrawn(draft, request.seq)
        or bool(following and following.role == "assistant" and not following.request)
    )
