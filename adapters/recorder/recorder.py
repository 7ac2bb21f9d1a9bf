"""Finding a call's conversation, and recording its request before it leaves."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from turnlog.adapters.providers.models import ChatModel, through_chat
from turnlog.adapters.recorder.call import RecordedCall
from turnlog.adapters.recorder.citing import citable, cited_body
from turnlog.adapters.recorder.replies import Candidate, find_candidate, own_space
from turnlog.adapters.recorder.request import ClientRequest, parse_request
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.engine.align.mirror import Mirror, Sent
from turnlog.engine.concurrency.blocking import run_blocking
from turnlog.engine.decide.plan import Found, Need, next_request
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.model.errors import (
    Conflict,
    ConversationClosed,
    InvalidInput,
    NoModel,
    NotOwner,
    TurnlogError,
)
from turnlog.engine.model.limits import MAX_NAME_CHARS, clean_name
from turnlog.engine.request.ports import Options
from turnlog.engine.request.record import Request, RequestSpec, record_request
from turnlog.engine.turn.effects import BlockingEffects
from turnlog.engine.turn.runtime import Runtime
from turnlog.projections.views import Views

# The same object for the same model, so that a request can extend the last.
_format = lru_cache(32)(ChatFormat)


class NotCompatible(TurnlogError):
    """The log's model does not speak Chat Completions."""


class _Stranger(Exception):
    """The conversation that a reply led to is not the caller's."""


class Recorder:
    """With `use_policy`, the conversation's policy builds each context in place of the client."""

    def __init__(self, runtime: Runtime, views: Callable[[], Views], use_policy: bool) -> None:
        self._runtime, self._views, self._use_policy = runtime, views, use_policy

    @property
    def model(self) -> ChatModel:
        """Raises `NoModel` and `NotCompatible`."""
        model = self._runtime.steps.model
        if model is None:
            raise NoModel
        if (chat := through_chat(model)) is None:
            raise NotCompatible(
                f"the gateway needs an OpenAI-compatible provider, and {model.name} is not one; "
                "set TURNLOG_MODEL to a name such as openai:NAME"
            )
        return chat

    def begin(self, body: bytes, id: str | None, user: str | None) -> RecordedCall:
        """Record what is new in a call, and its request. `user`, if given, overrides the body's.

        Raises `InvalidInput`, `NotOwner` and `OverBudget`, having written nothing.
        """
        runtime, model = self._runtime, self.model
        call = parse_request(body, model.model or "")
        own = None if user is None else own_space(user)
        if own:
            if runtime.steps.moderator:
                raise NotOwner("the gateway does not moderate, so it takes no user's token here")
            id = id and own + id.removeprefix(own)
        if (user := user or call.user) is not None:
            user = clean_name(user, "the user")
        recording = partial(_Recording, runtime, model, call, user, self._use_policy)
        journal, caller = runtime.journal, (user, bool(own))
        if id is None and (candidate := find_candidate(self._views(), caller, call.keys)):
            with suppress(_Stranger, ConversationClosed):
                found = ConversationRef.of(journal, journal.current(candidate.stream))
                return recording(found, candidate).run()
        if id is None and own:
            id = own + os.urandom(6).hex()
        return recording(ConversationRef.open(journal, id, user), None).run()


@dataclass(slots=True)
class _Recording:
    runtime: Runtime
    model: ChatModel
    call: ClientRequest
    user: str | None
    use_policy: bool
    ref: ConversationRef
    candidate: Candidate | None

    def run(self) -> RecordedCall:
        self.runtime.under_policy(self.ref)
        request = self._by_policy() if self.use_policy else self.ref.write(self._as_sent)
        return RecordedCall(self.call, request, self.ref)

    def _mirror(self, draft: Draft) -> Mirror:
        if draft.started.user != self.user:
            raise NotOwner(f"conversation {self.ref.name} belongs to another user")
        call, candidate = self.call, self.candidate
        sent = Sent(call.prompt, call.keys, lambda n: citable(call.messages[n]))
        mirror = Mirror(draft, sent, candidate.seq if candidate else 0)
        if candidate and not mirror.is_continued(candidate.newest):
            raise _Stranger
        mirror.record()
        # The policy would show an anonymous client more of the history than it sent.
        if candidate and self.use_policy and self.user is None and not mirror.is_entitled():
            raise _Stranger
        return mirror

    def _as_sent(self, draft: Draft) -> Request:
        mirror, spec = self._mirror(draft), self._spec()
        prompt_tokens = self.runtime.contexts.count(self.call.prompt or "")
        context = mirror.context(prompt_tokens + spec.context.reserved)
        body = cited_body(self.call, draft, mirror.recorded())
        return record_request(draft, body, context, spec.format.name)

    def _by_policy(self) -> Request:
        """The messages commit even if the request must wait, since a summariser may read them."""
        contexts = self.runtime.contexts

        def begin(draft: Draft) -> Request | RequestSpec:
            question = self._mirror(draft).question or draft.state.question
            if not question:
                raise InvalidInput("`messages` has no user message to answer")
            spec = self._spec().answering(question)
            request = next_request(draft, contexts, spec, Found())
            return spec if isinstance(request, Need) else request

        def go_on(spec: RequestSpec, draft: Draft, found: Found) -> Request | Need:
            question = spec.context.question
            if question in Withdrawn(draft, question):
                raise Conflict("a later call edited this one's question; try again")
            return next_request(draft, contexts, spec, found)

        if isinstance(begun := self.ref.write(begin), Request):
            return begun
        steps = self.runtime.steps.beside(begun)
        effects = BlockingEffects(self.runtime, self.ref, replace(steps, model=self.model))
        return run_blocking(effects.until_ready(partial(go_on, begun)))

    def _spec(self) -> RequestSpec:
        params = dict(self.call.body)
        name = "".join(filter(str.isprintable, str(params.pop("model"))[:MAX_NAME_CHARS]))
        del params["messages"]
        options = Options(params.pop("tools", None) or (), params)
        format = _format(self.model.provider, name, self.model.endpoint.host)
        return RequestSpec.of(format, options, self.runtime.contexts.count)
