"""Recording a call through the gateway: its request before it leaves, then its answer."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from turnlog.adapters.gateway.answer import Answer
from turnlog.adapters.gateway.call import Call, parse_call
from turnlog.adapters.gateway.mirroring import Mirror
from turnlog.adapters.gateway.replies import Lead, find_lead, own_space
from turnlog.adapters.models.openai import OpenAIFormat, OpenAIModel
from turnlog.api.log import Log
from turnlog.api.wiring import Wiring
from turnlog.engine import decisions, withdrawals
from turnlog.engine import events as e
from turnlog.engine.errors import (
    Conflict,
    ConversationClosed,
    InvalidInput,
    NoModel,
    NotOwner,
    TurnlogError,
)
from turnlog.engine.handle import Given, Handle
from turnlog.engine.limits import MAX_NAME_CHARS, clean_name
from turnlog.engine.log.head import Draft
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.messages import NewMessage
from turnlog.engine.prepare import Effort, Unready, settle
from turnlog.engine.request.context import Needs
from turnlog.engine.request.model import Options
from turnlog.engine.request.record import Request, record_request, reserved_tokens
from turnlog.engine.turn.summarizing import Summarizing


class NotCompatible(TurnlogError):
    """The log's model does not speak Chat Completions."""


class _Stranger(Exception):
    """The conversation that a reply led to is not the caller's."""


@dataclass(frozen=True, slots=True)
class Relayed:
    """A recorded request, whose `body` is to be sent."""

    call: Call
    handle: Handle
    request: Request

    async def finish(self, answer: Answer, client_left: bool) -> None:
        """Record what came back, unless the conversation was ended or deleted meanwhile."""
        record = partial(self._record, answer.reply(client_left), answer.status, answer.packed())
        with suppress(ConversationClosed):
            await self.handle.awrite(record)

    def _record(self, reply: NewMessage, status: int, raw: str, draft: Draft) -> None:
        request = draft.event(self.request.event.seq, e.RequestRecorded)
        is_overtaken = _is_overtaken(draft, request)
        asker = draft.event(request.question, e.MessageAdded).member if request.question else None
        seq = decisions.add_message(
            draft, reply, request=request.seq, model=request.model, member=asker
        ).seq
        if status:
            text = "" if request.erased else raw  # it may echo what a purge has just erased
            draft.record(
                e.ResponseRecorded(**draft.stamp(), request=request.seq, status=status, text=text)
            )
        if is_overtaken:
            withdrawals.withdraw(draft, "regenerated", seq, seq)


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


class Relay:
    """With `use_policy`, the conversation's policy builds each context in place of the client."""

    def __init__(self, log: Log, use_policy: bool) -> None:
        self._wiring, self._use_policy = log._wiring, use_policy

    @property
    def model(self) -> OpenAIModel:
        """Raises `NoModel` and `NotCompatible`."""
        model = self._wiring.steps.model
        if model is None:
            raise NoModel
        if not isinstance(model, OpenAIModel):
            raise NotCompatible(
                f"the gateway needs an OpenAI-compatible provider, and {model.name} is not one; "
                "set TURNLOG_MODEL to a name such as openai:NAME"
            )
        return model

    def begin(self, body: bytes, id: str | None, user: str | None) -> Relayed:
        """Record what is new in a call, and its request. `user`, if given, overrides the body's.

        Raises `InvalidInput`, `NotOwner` and `OverBudget`, having written nothing.
        """
        wiring, model = self._wiring, self.model
        call = parse_call(body, model.model or "")
        own = None if user is None else own_space(user)
        if own:
            if wiring.steps.moderator:
                raise NotOwner("the gateway does not moderate, so it takes no user's token here")
            id = id and own + id.removeprefix(own)
        if (user := user or call.user) is not None:
            user = clean_name(user, "the user")
        recording = partial(_Recording, wiring, model, call, user, self._use_policy)
        if id is None and (lead := find_lead(wiring.views, (user, bool(own)), call.gists)):
            with suppress(_Stranger, ConversationClosed):
                found = Handle.of(wiring.journal, wiring.journal.head(lead.stream))
                return recording(found, lead).run()
        if id is None and own:
            id = own + os.urandom(6).hex()
        return recording(Handle.open(wiring.journal, id, user), None).run()


@dataclass(slots=True)
class _Recording:
    wiring: Wiring
    model: OpenAIModel
    call: Call
    user: str | None
    use_policy: bool
    handle: Handle
    lead: Lead | None

    def run(self) -> Relayed:
        self.handle.given = Given(self.wiring.policy) if self.wiring.policy else None
        request = self._by_policy() if self.use_policy else self.handle.write(self._as_sent)
        return Relayed(self.call, self.handle, request)

    def _mirror(self, draft: Draft) -> Mirror:
        if draft.started.user != self.user:
            raise NotOwner(f"conversation {self.handle.name} belongs to another user")
        mirror = Mirror(draft, self.call, self.lead.seq if self.lead else 0)
        if self.lead and not mirror.is_continued(self.lead.newest):
            raise _Stranger
        mirror.record()
        # The policy would show an anonymous client more of the history than it sent.
        if self.lead and self.use_policy and self.user is None and not mirror.is_entitled():
            raise _Stranger
        return mirror

    def _as_sent(self, draft: Draft) -> Request:
        mirror, count = self._mirror(draft), self.wiring.contexts.count
        context = mirror.context(count(self.call.prompt or "") + self._reserved())
        return record_request(draft, mirror.body(), context, self._format().name)

    def _by_policy(self) -> Request:
        def at_once(draft: Draft) -> Request | tuple[int, Unready]:
            question = self._mirror(draft).question or draft.state.question
            if not question:
                raise InvalidInput("`messages` has no user message to answer")
            try:
                return self._built(draft, question, self.wiring.runtime.effort(draft, self.model))
            except Unready as unready:  # the messages commit, for the summariser to read
                return question, unready

        outcome = self.handle.write(at_once)
        if isinstance(outcome, Request):
            return outcome
        question, context = outcome[0], outcome[1].context
        assert context
        summarizing = Summarizing(self.wiring.runtime, self.handle, self.model, context.budget)
        self.wiring.wait_for(summarizing.run, context.due)
        return self.handle.write(lambda d: self._built(d, question, Effort.AFTER_SUMMARIZER))

    def _built(self, draft: Draft, question: int, effort: Effort) -> Request:
        if question in Withdrawn(draft, question):
            raise Conflict("a later call edited this one's question; try again")
        format, params = self._format(), dict(self.call.body)
        del params["model"], params["messages"]
        options = Options(params.pop("tools", None) or (), params)
        needs = Needs(format.name, self._reserved(), question)
        context = settle(draft, self.wiring.contexts, needs, effort)
        return record_request(draft, format.render(context, options), context, format.name)

    def _format(self) -> OpenAIFormat:
        name = "".join(filter(str.isprintable, str(self.call.body["model"])[:MAX_NAME_CHARS]))
        return OpenAIFormat(self.model.provider, name, self.model.endpoint.host)

    def _reserved(self) -> int:
        options = Options(self.call.body.get("tools") or ())
        return reserved_tokens(options, self.wiring.contexts.count)
