"""From a recorded question to its answer: intent, knowledge, the model and its tools."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
from pydantic import ValidationError

from turnlog.engine import decisions
from turnlog.engine import events as e
from turnlog.engine.errors import ContextTooLong, NoModel, OverBudget, TurnFailed, first_problem
from turnlog.engine.limits import clean_json, clean_object, clean_text
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.messages import NewMessage, simplest
from turnlog.engine.parts import Citation, Part, Passage, Reasoning, TextPart, ToolCall, text_of
from turnlog.engine.request.model import Completion, Options
from turnlog.engine.request.record import Request, one_off, record_request
from turnlog.engine.request.text import Text
from turnlog.engine.turn.gate import judge
from turnlog.engine.turn.ready_made import repeated_in
from turnlog.engine.turn.reply import Reply
from turnlog.engine.turn.requesting import Requesting
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.scribe import Scribe
from turnlog.engine.turn.sending import send
from turnlog.engine.turn.steps import Answer, Question, Steps, run_step
from turnlog.engine.turn.tools import answer_call
from turnlog.engine.turn.updates import Update, Updates

_MOST_SHRINKS = 3
_MOST_CORRECTIONS = 2
_SNIPPET_CHARS = 300
_SECONDS_FOR_SUGGESTIONS = 15
_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)


class Answering:
    """`reply` is the one being written, if any: what is kept should the turn stop early."""

    def __init__(
        self,
        runtime: Runtime,
        steps: Steps,
        scribe: Scribe,
        updates: Updates,
        requesting: Requesting | None,
        head: Head,
    ) -> None:
        self._runtime, self._steps, self._scribe = runtime, steps, scribe
        self._updates, self._requesting = updates, requesting
        self._passages: Sequence[Passage] = ()
        self.citations: list[Citation] = []
        self.reply: Reply | None = None
        self._question = Question(
            message=head.event(head.state.turn_question, e.MessageAdded),
            conversation=scribe.handle.name,
            user=head.started.user,
            metadata=clean_object(head.metadata, "the metadata"),
            ask_model=self._ask_model,
            head=head,
            contexts=runtime.contexts,
        )

    async def answer(self, request: Request | None) -> NewMessage:
        """The reply that ends the turn. `request` is the first, if it is recorded already."""
        if self._steps.guided and (answer := await self._guide()):
            text, data = clean_text(answer.text), clean_json(answer.data, "the answer's data")
            self.reply = Reply(self._updates, None)
            await self.reply.emit("text", text)
            return NewMessage.of("assistant", text, data=data, redirect=answer.redirect)
        reply = await self._converse(request)
        if self._steps.suggester:
            await self._suggest(reply)
        return reply

    async def _guide(self) -> Answer | None:
        steps, question = self._steps, self._question
        intent = await run_step(steps.recognizer, question) if steps.recognizer else None
        self._question = question = replace(question, intent=intent)
        handler = steps.handlers.get(intent.name) if intent else None
        answer: Answer | None = await run_step(handler, question) if handler else None
        fields: dict[str, Any] = {}
        if intent:
            fields = {"intent": intent.name, "details": intent.details or None, "hint": intent.hint}
        if answer is None and steps.prompt:
            fields["system"] = await run_step(steps.prompt, question)
        if answer is None and steps.retriever:
            found = await run_step(steps.retriever, question)
            fields["passages"] = [dict(passage) for passage in found]
        fields = clean_object(fields, "what a step returned")
        if any(value not in (None, []) for value in fields.values()):
            seq = question.message.seq
            guided = await self._scribe.write(
                lambda draft: draft.record(e.TurnGuided(**draft.stamp(), question=seq, **fields))
            )
            self._passages = guided.passages
        return answer

    async def _converse(self, request: Request | None) -> NewMessage:
        if self._requesting is None:
            raise NoModel
        steps, corrections = self._steps, 0
        for step in range(1, steps.max_steps + 1):
            if step == steps.max_steps > 1:
                self._requesting.options = replace(self._requesting.options, allow_calls=False)
            reply, request = await self._one_reply(self._requesting, request), None
            calls = [part for part in reply.content if isinstance(part, ToolCall)]
            if calls and steps.tools:
                if step < steps.max_steps:
                    await self._record_step(reply)
                    await self._run_calls(calls)
                continue
            problem = self._parse(reply) if steps.schema else None
            if problem is None:
                return reply
            if (corrections := corrections + 1) > _MOST_CORRECTIONS:
                raise TurnFailed(f"the reply does not match the schema: {problem}")
            reply.extra.update(status="failed", reason="invalid")
            note = f"That reply is not valid ({problem}). Reply with JSON that fits the schema."
            await self._record_step(reply, NewMessage.of("system", note))
            self._notify("the reply did not match the schema; asking again")
        raise TurnFailed(f"the model had not answered after {steps.max_steps} steps")

    async def _one_reply(self, requesting: Requesting, request: Request | None) -> NewMessage:
        steps, shrinks = self._steps, 0
        assert steps.model
        while True:
            request = request or await requesting.next(self._scribe, self._question.message.seq)
            requesting.sent(request)
            self._cite(request)
            self.reply = reply = Reply(self._updates, steps.moderator, request.event)
            try:
                done = await send(
                    steps.model, request.body, steps.retries, reply.emit, self._notify
                )
            except ContextTooLong as error:
                if reply.text or (shrinks := shrinks + 1) > _MOST_SHRINKS:
                    raise
                try:
                    await self._scribe.write(
                        partial(requesting.learn, refused=request, error=error)
                    )
                except OverBudget:
                    raise error from None
                self._notify("the provider found the request too long; compacting")
                request = None
            else:
                await reply.finish()
                return self._message(done, reply)

    def _message(self, completion: Completion, reply: Reply) -> NewMessage:
        assert reply.request
        parts: list[Part] = []
        ids: set[str] = set()
        for part in completion.parts:
            if isinstance(part, ToolCall):
                if completion.reason == "length":
                    continue  # its arguments may be cut short
                if not part.id or part.id in ids:  # results finish in any order, and pair by id
                    part = part.model_copy(update={"id": f"call_{reply.request.seq}_{len(parts)}"})
                ids.add(part.id)
            if not isinstance(part, Reasoning) or part.provider or self._steps.keep_reasoning:
                parts.append(part)
        if not (ids or self._steps.keep_reasoning or self._needs_all_reasoning(parts)):
            parts = [part for part in parts if isinstance(part, TextPart)]
        fields = {**reply.fields, "reason": completion.reason, "usage": completion.usage}
        return NewMessage.of("assistant", simplest(parts), **fields)

    def _needs_all_reasoning(self, parts: Sequence[Part]) -> bool:
        """Signed reasoning matters only inside a tool loop. The unsigned kind that a provider
        wants back, it wants on every turn of a request with tools."""
        wanted = (isinstance(p, Reasoning) and p.provider and not p.signature for p in parts)
        return bool(self._steps.tools) and any(wanted)

    def _cite(self, request: Request) -> None:
        for n in request.context.passages if request.context else ():
            passage = self._passages[n]
            snippet = passage.text[:_SNIPPET_CHARS]
            citation = Citation(id=passage.id, title=passage.title, snippet=snippet)
            if citation not in self.citations:
                self.citations.append(citation)
                self._updates.add(Update("citation", citation=citation))

    async def _record_step(self, *messages: NewMessage) -> None:
        self.reply = None
        await self._scribe.write(lambda d: [decisions.add_message(d, new) for new in messages])

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        tools = {tool.name: tool for tool in self._steps.tools}

        async def run(call: ToolCall) -> None:
            result = await answer_call(call, tools, self._question)
            new = NewMessage.of("tool", (result,), quotes=repeated_in(result))
            message = await self._scribe.write(lambda draft: decisions.add_message(draft, new))
            self._updates.add(Update("tool_result", message=message, call=call))

        async with anyio.create_task_group() as running:
            for call in calls:
                self._updates.add(Update("tool_call", call=call))
                running.start_soon(run, call)

    def _parse(self, reply: NewMessage) -> str | None:
        """Put the reply's validated data on it, or say what is wrong."""
        assert self._steps.schema
        text = text_of(reply.content).strip()
        fenced = None if text.startswith("{") else _FENCED.search(text)
        try:
            parsed = self._steps.schema.model_validate_json(fenced[1] if fenced else text)
        except ValidationError as error:
            return first_problem(error)
        reply.extra["data"] = clean_json(parsed.model_dump(mode="json", by_alias=True), "the data")
        return None

    async def _suggest(self, reply: NewMessage) -> None:
        assert self._steps.suggester
        self._question = replace(self._question, reply=text_of(reply.content))
        moderator, left = (
            self._steps.moderator,
            anyio.current_effective_deadline() - anyio.current_time(),
        )
        try:
            with anyio.fail_after(min(_SECONDS_FOR_SUGGESTIONS, 0.8 * left)):
                found = await run_step(self._steps.suggester, self._question)
                texts = [clean_text(text, "a suggestion") for text in found]
                passed = [
                    t for t in texts if not (moderator and (await judge(moderator, t)).blocked)
                ]
            reply.extra["suggestions"] = tuple(passed)
        except Exception as error:  # the reply is good without them
            self._notify(f"no suggestions: {str(error) or 'they took too long'}")

    async def _ask_model(self, purpose: str, instructions: str) -> str:
        model, contexts = self._steps.model, self._runtime.contexts
        if model is None:
            raise NoModel
        material = contexts.transcript([self._question.message], 2_000)
        if self.reply:
            await self._scribe.save(self.reply)  # so that the request can cite it
            material = Text(material, "\n\nThe reply:\n", self.reply.saved.slice(0, 4_000))
        context = one_off(clean_text(instructions), material, contexts.count)
        context.question = seq = self._question.message.seq
        context.account = [(seq, seq, "verbatim")]
        body = model.render(context, Options(stream=True))
        record = partial(record_request, body=body, context=context, model=model.name)
        request = await self._scribe.write(partial(record, purpose=_purpose(purpose)))
        completion = await send(model, request.body, self._steps.retries)
        text = text_of(tuple(completion.parts))

        def respond(draft: Draft) -> None:
            fields: dict[str, Any] = {"model": model.name, "usage": completion.usage, "text": text}
            draft.record(e.ResponseRecorded(**draft.stamp(), request=request.event.seq, **fields))

        await self._scribe.write(respond)
        return text

    def _notify(self, text: str) -> None:
        self._updates.add(Update("notice", text))


def _purpose(given: str) -> str:
    if given in ("reply", "summary") or not re.fullmatch(r"[a-z_]{1,32}", given):
        raise TurnFailed(f"a step's purpose must be a lower-case word of its own, not {given!r}")
    return given
