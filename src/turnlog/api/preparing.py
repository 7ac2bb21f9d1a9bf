"""`prepare`: a recorded request for a caller's own client."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypedDict

from turnlog.adapters.models import find_format
from turnlog.api.record import Quote, new_message, quoted
from turnlog.api.twins import twin
from turnlog.api.wiring import Wiring
from turnlog.engine import decisions
from turnlog.engine.errors import Conflict, InvalidInput, Rejected
from turnlog.engine.events import RequestRecorded
from turnlog.engine.handle import Handle
from turnlog.engine.limits import check_kind, clean_json, clean_object
from turnlog.engine.log.head import Draft
from turnlog.engine.messages import Input
from turnlog.engine.prepare import Effort, Unready, add_question, settle
from turnlog.engine.request.context import Needs
from turnlog.engine.request.model import Format, Options
from turnlog.engine.request.recipe import rebuild
from turnlog.engine.request.record import Request, record_request, reserved_tokens
from turnlog.engine.turn.steps import Verdict

_PLAIN = Options()
_format_of = lru_cache(32)(find_format)


class PrepareOptions(TypedDict, total=False):
    """`tools` are OpenAI-style schemas. `params`, such as a temperature, go into the body."""

    model: str | None
    tools: Sequence[Mapping[str, Any]] | None
    params: Mapping[str, Any] | None
    quote: Quote
    speaker: str | None
    member: str | None
    metadata: Mapping[str, Any] | None
    key: str | None


class Preparing:
    def __init__(
        self, wiring: Wiring, handle: Handle, message: Input | None, given: PrepareOptions
    ) -> None:
        self._wiring, self._handle, self._options = wiring, handle, _PLAIN
        fields: dict[str, Any] = {}
        if given:
            for name in given.keys() - PrepareOptions.__optional_keys__:
                raise InvalidInput(f"unknown option {name!r}; a model's own go in params={{...}}")
            fields = {name: given.get(name) for name in ("speaker", "member", "metadata", "key")}
            tools = clean_json(given.get("tools") or [], "the tools")
            self._options = Options(
                tools, clean_object(given.get("params") or {}, "the parameters")
            )
        self._question = None
        self._verdict: Verdict | None = None
        if message is not None:
            self._question = decisions.checked_question(new_message("user", message, **fields))
        self._quotes, model = quoted(given.get("quote")), given.get("model")
        check_kind(model, str | None, "model", "a name")
        self._format: Format = (None if model else wiring.steps.model) or _format_of(model)

    def run(self) -> Request:
        if question := self._question:
            self._verdict = verdict = self._wiring.moderate(question)
            if verdict and verdict.blocked:
                self._handle.write(lambda draft: decisions.reject(draft, question, verdict))
                raise Rejected(f"the moderator blocked the message: {verdict.reason}")
        try:
            return self._handle.write(self._decide)
        except Unready as unready:
            from turnlog.engine.turn.summarizing import Summarizing

            wiring, context = self._wiring, unready.context
        assert context
        summarizing = Summarizing(wiring.runtime, self._handle, wiring.steps.model, context.budget)
        wiring.wait_for(summarizing.run, context.due)
        return self._handle.write(partial(self._decide, effort=Effort.AFTER_SUMMARIZER))

    async def arun(self) -> Request:
        if not self._wiring.steps.moderator:
            with suppress(Unready):
                return await self._handle.awrite(partial(self._decide, effort=Effort.QUICK))
        return await twin(self.run, waits=True)()

    def _decide(self, draft: Draft, effort: Effort | None = None) -> Request:
        wiring, contexts = self._wiring, self._wiring.contexts
        effort = effort or wiring.runtime.effort(draft, wiring.steps.model)
        if self._question:
            if earlier := decisions.written_before(draft, self._question):
                return _prepared_before(draft, earlier.seq)
            added = add_question(draft, contexts, self._question, self._quotes, effort)
            if self._verdict:
                decisions.record_verdict(draft, added, self._verdict)
        elif not draft.state.messages:
            raise InvalidInput(f"conversation {self._handle.name} has no message to answer")
        name = self._format.name
        needs = Needs(name, reserved_tokens(self._options, contexts.count))
        context = settle(draft, contexts, needs, effort)
        body = self._format.render(context, self._options)
        return record_request(draft, body, context, name, prepared=True)


def _prepared_before(draft: Draft, question: int) -> Request:
    request = next(draft.oldest(RequestRecorded, question), None)
    if request is None or request.question != question:
        raise Conflict(f"that key was used for message {question}, which has no request")
    return Request(rebuild(draft, request).body, request)
