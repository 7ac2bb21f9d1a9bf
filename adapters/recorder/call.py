"""A call whose request is recorded, and whose response is still to come."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from turnlog.adapters.recorder.caller import is_in_own_space
from turnlog.adapters.recorder.replies import Candidate, ending_digests, id_digest
from turnlog.adapters.recorder.request import ClientRequest
from turnlog.adapters.recorder.response import ProviderResponse
from turnlog.adapters.recorder.saving import ReplySaver
from turnlog.engine.align.keys import match_key
from turnlog.engine.align.known import last_keys
from turnlog.engine.align.side_calls import reply_digest
from turnlog.engine.decide import exchange, withdrawals
from turnlog.engine.decide.lease import HEARTBEAT_SECONDS, SAVE_SECONDS
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import ConversationClosed
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import Opaque, Removal, parts_of
from turnlog.engine.model.policy import Policy
from turnlog.engine.request.record import Request

_MOST_IDS = 16


class RecordedCall:
    """Send `request.body`, give what comes back to `response`, and then `finish`."""

    def __init__(
        self,
        call: ClientRequest,
        request: Request,
        ref: ConversationRef,
        saver: ReplySaver,
        remember: Callable[[str, Candidate], None],
    ) -> None:
        self.call, self.request, self._ref = call, request, ref
        self.response = ProviderResponse(call, (request.event.model or "").partition(":")[0])
        self._saver, self._remember = saver, remember
        self._is_side = request.event.purpose == e.SIDE
        self._is_finishing = False
        self._chunks_saved, self._saved_at = 0, time.monotonic()
        if not self._is_side:
            saver.add(self)

    @property
    def conversation(self) -> str:
        return self._ref.name

    def save(self) -> None:
        """Record the reply's new text or, now and then, that it is still alive."""
        chunks = self.response.chunks[self._chunks_saved :]
        wait = SAVE_SECONDS if chunks else HEARTBEAT_SECONDS
        if (chunks or self._chunks_saved) and time.monotonic() - self._saved_at >= wait:
            self._ref.write(partial(self._record_progress, "".join(chunks)))
            self._chunks_saved, self._saved_at = self._chunks_saved + len(chunks), time.monotonic()

    def _record_progress(self, text: str, draft: Draft) -> None:
        seq, state = self.request.event.seq, draft.state
        is_open = state.request == seq and not (state.turn or self._is_finishing)
        is_open &= state.saved_reply == seq or not self._chunks_saved
        if is_open and not draft.event(seq, e.RequestRecorded).erased:
            draft.record(e.ReplyProgressed(**draft.stamp(), request=seq, text=text))

    def finish(self, client_left: bool) -> None:
        """Record what came back, once, unless the conversation was ended or deleted meanwhile."""
        with suppress(ConversationClosed):
            if not self._is_finishing:
                self._note(self._ref.write(self._ending(client_left)))

    async def afinish(self, client_left: bool) -> None:
        with suppress(ConversationClosed):
            if not self._is_finishing:
                self._note(await self._ref.awrite(self._ending(client_left)))

    def _ending(self, client_left: bool) -> Callable[[Draft], dict[str, Candidate]]:
        self._is_finishing = True
        self._saver.remove(self)
        response = self.response
        raw = e.ResponseRecorded.text_for(bytes(response.raw), response.is_stream)
        return partial(self._record, response.reply(client_left), raw)

    def _note(self, found_by: dict[str, Candidate]) -> None:
        for digest, candidate in found_by.items():
            self._remember(digest, candidate)

    def _record(self, reply: NewMessage, raw: str, draft: Draft) -> dict[str, Candidate]:
        """Returns the digests by which the client's next call can find it."""
        request = draft.event(self.request.event.seq, e.RequestRecorded)
        if request.erased:  # the reply may repeat what a purge has just taken from its request
            usage = reply.extra.get("usage")
            reply = NewMessage.of("assistant", "", status="interrupted", usage=usage, observed=True)
            raw = ""
        remarks = self.response.remarks
        ids = tuple(map(id_digest, remarks.ids[:_MOST_IDS]))
        fields: dict[str, Any] = {"status": self.response.status, "ids": ids, "text": raw}
        fields["removed"] = (*remarks.removed, *_compactions(reply))
        if self._is_side:
            fields |= {"model": request.model, "usage": exchange.usage_of(request, reply)}
            fields["reply_digest"] = reply_digest(match_key([reply]))
            draft.record(e.ResponseRecorded(**draft.stamp(), request=request.seq, **fields))
            return dict.fromkeys(ids, Candidate(draft.stream))
        is_overtaken = _is_overtaken(draft, request)
        _withdraw_saved_reply(draft, request)
        seq = exchange.record_reply(draft, reply, request).seq
        if self.response.status:
            draft.record(e.ResponseRecorded(**draft.stamp(), request=request.seq, **fields))
        if is_overtaken:
            withdrawals.withdraw(draft, "regenerated", seq, seq)
        elif not self._holds_every_round(draft.policy):
            exchange.conclude(draft)
        found_by = dict.fromkeys(ids, Candidate(draft.stream, seq))
        owner = (draft.started.user, is_in_own_space(draft.started))
        ending, _ = ending_digests(owner, self.call.prompt, last_keys(draft, seq, 2))
        return found_by | {ending: Candidate(draft.stream)}

    def _holds_every_round(self, policy: Policy) -> bool:
        """Such a client would bring them all back, and each call would end one more copy."""
        if not policy.auto_end:
            return False
        return sum(key.role == "user" for key in self.call.keys) >= max(policy.max_rounds, 2)


def _compactions(reply: NewMessage) -> list[Removal]:
    names = (part.name for part in parts_of(reply.content) if isinstance(part, Opaque))
    return [Removal(kind="compaction")] if "compaction" in names else []


def _withdraw_saved_reply(draft: Draft, request: e.RequestRecorded) -> None:
    """Another writer may have taken the call for dead, and recorded what it had saved."""
    for message in list(draft.oldest(e.MessageAdded, request.seq)):
        if message.request == request.seq:
            withdrawals.withdraw(draft, "regenerated", message.seq, message.seq)


def _is_overtaken(draft: Draft, request: e.RequestRecorded) -> bool:
    """Whether a later call has retried this one, edited its question, or brought its reply."""
    if draft.state.request == request.seq:
        return False
    following = next(draft.oldest(e.MessageAdded, request.seq), None)
    return (
        draft.event(draft.state.request, e.RequestRecorded).question == request.question
        or request.question in Withdrawn(draft, request.question)
        or bool(
            following and following.role == "assistant" and following.request in (0, request.seq)
        )
    )
