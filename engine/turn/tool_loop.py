"""From a recorded question to its answer: the model, and the tools that it calls."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import anyio
from pydantic import BaseModel, ValidationError

from turnlog.engine.concurrency.twins import twin
from turnlog.engine.decide import exchange
from turnlog.engine.decide.plan import Found, Need, next_request
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import NoModel, first_problem
from turnlog.engine.model.failures import RequestRefused, TurnFailed
from turnlog.engine.model.limits import clean_json, clean_object, clean_text
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import (
    Citation,
    Part,
    Passage,
    Reasoning,
    TextPart,
    ToolCall,
    parts_of,
    text_of,
)
from turnlog.engine.request.ports import Completion, Model
from turnlog.engine.request.record import Request, RequestSpec
from turnlog.engine.turn.calling import within
from turnlog.engine.turn.guidance import ask_aside, guide, suggest_next
from turnlog.engine.turn.question import Question
from turnlog.engine.turn.recovery import Recovery
from turnlog.engine.turn.reply import Reply
from turnlog.engine.turn.sending import send
from turnlog.engine.turn.steps import Answer, Steps
from turnlog.engine.turn.tools import answer_call
from turnlog.engine.turn.updates import Update, Updates
from turnlog.engine.turn.writer import TurnWriter

_MOST_CORRECTIONS = 2
_SNIPPET_CHARS = 300
_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)


class ToolLoop:
    """`reply` is the one being written, if any: what is kept should the turn stop early."""

    def __init__(
        self,
        writer: TurnWriter,
        spec: RequestSpec | None,
        updates: Updates,
        conversation: ConversationAt,
    ) -> None:
        self._writer, self._steps, self._updates = writer, writer.steps, updates
        self._contexts = writer.runtime.contexts
        self._spec = spec and spec.answering(conversation.state.turn_question)
        self._passages: Sequence[Passage] = ()
        self.citations: list[Citation] = []
        self.reply: Reply | None = None
        self._question = Question(
            message=conversation.event(conversation.state.turn_question, e.MessageAdded),
            conversation=writer.ref.name,
            user=conversation.started.user,
            metadata=clean_object(conversation.metadata, "the metadata"),
            ask_model=self._ask_model,
            _record=conversation,
            _contexts=self._contexts,
        )

    async def answer(self, request: Request | None) -> NewMessage:
        """The reply that ends the turn. `request` is the first, if it is recorded already."""
        steps = self._steps
        if steps.guided:
            with within(steps.silence, "a step before the reply"):
                guidance = await guide(self._writer, steps, self._question)
            self._question, self._passages = guidance.question, guidance.passages
            if guidance.answer:
                return await self._give(guidance.answer)
        if steps.model is None or self._spec is None:
            raise NoModel
        reply = await self._converse(steps.model, self._spec, request)
        if steps.suggester and not _is_refused(reply):
            question = self._question = replace(self._question, reply=text_of(reply.content))
            try:
                suggestions = await suggest_next(steps.suggester, steps.moderator, question)
                reply.extra["suggestions"] = suggestions
            except Exception as error:  # the reply is good without them
                self._notify(f"no suggestions: {str(error) or 'they took too long'}")
        return reply

    async def _give(self, answer: Answer) -> NewMessage:
        text, data = clean_text(answer.text), clean_json(answer.data, "the answer's data")
        self.reply = Reply(self._updates, self._steps)
        await self.reply.emit("text", text)
        return NewMessage.of("assistant", text, data=data, redirect=answer.redirect)

    async def _converse(
        self, model: Model, spec: RequestSpec, request: Request | None
    ) -> NewMessage:
        steps, corrections = self._steps, 0
        recovery = Recovery(self._writer, model, spec, self._notify)
        for step in range(1, steps.max_steps + 1):
            if step == steps.max_steps > 1:
                recovery.spec = recovery.spec.with_options(allow_calls=False)
            reply = await self._one_reply(model, recovery, request)
            if _is_refused(reply):
                return reply
            request = None
            calls = [part for part in parts_of(reply.content) if isinstance(part, ToolCall)]
            if calls and steps.tools:
                if step < steps.max_steps:
                    await self._record_step(reply)
                    await self._run_calls(calls)
                continue
            problem = _parse(steps.schema, reply) if steps.schema else None
            if problem is None:
                return reply
            if (corrections := corrections + 1) > _MOST_CORRECTIONS:
                raise TurnFailed(f"the reply does not match the schema: {problem}")
            reply.extra.update(status="failed", reason="invalid")
            note = f"That reply is not valid ({problem}). Reply with JSON that fits the schema."
            await self._record_step(reply, note)
            self._notify("the reply did not match the schema; asking again")
        raise TurnFailed(f"the model had not answered after {steps.max_steps} steps")

    async def _one_reply(
        self, model: Model, recovery: Recovery, request: Request | None
    ) -> NewMessage:
        steps = self._steps

        def decide(draft: Draft, found: Found) -> Request | Need:
            return next_request(draft, self._contexts, recovery.spec, found)

        while True:
            sent, request = request or await self._writer.until_ready(decide), None
            self._cite(sent)
            self.reply = reply = Reply(self._updates, steps, sent.event)
            try:
                done = await send(
                    model, sent.body, steps.retries, steps.silence, reply.emit, self._notify
                )
            except RequestRefused as error:
                if reply.has_begun or not await recovery.after_refusal(sent, error):
                    raise
                continue
            await reply.finish()
            done = replace(done, parts=_kept_parts(done, steps, sent.event.seq))
            if not await recovery.after_answer(sent, done, is_shown=bool(reply.text)):
                await recovery.after_success()
                return self._as_message(done, reply)

    def _as_message(self, done: Completion, reply: Reply) -> NewMessage:
        """Raises `TurnFailed` if the model never got as far as its answer."""
        is_blank = not text_of(tuple(done.parts)).strip()
        if done.is_refused and is_blank:
            self._updates.add(Update("text", self._steps.refusal))
            done = replace(done, parts=[TextPart(text=self._steps.refusal)])
        if done.reason == "length" and is_blank:
            reply.usage = done.usage
            raise TurnFailed(
                "the model reached its limit of output tokens before it had written any answer; "
                "raise `max_tokens` in `params`"
            )
        return done.message(latency_ms=reply.latency_ms)

    def _cite(self, request: Request) -> None:
        for n in request.context.passages:
            passage = self._passages[n]
            snippet = passage.text[:_SNIPPET_CHARS]
            citation = Citation(id=passage.id, title=passage.title, snippet=snippet)
            if citation not in self.citations:
                self.citations.append(citation)
                self._updates.add(Update("citation", citation=citation))

    async def _record_step(self, reply: NewMessage, note: str = "") -> None:
        """A reply that does not end the turn, and any note to the model about it."""
        assert self.reply
        request, member = self.reply.request, self._question.message.member
        self.reply = None

        def record(draft: Draft) -> None:
            exchange.record_reply(draft, reply, request)
            if note:
                exchange.accept(draft, NewMessage.of("system", note), member=member)

        await self._writer.write(record)

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        tools = {tool.name: tool for tool in self._steps.tools}
        member = self._question.message.member
        record = await twin(self._writer.ref.current)(fresh=False)  # with this turn's own steps
        question = replace(self._question, _record=record)

        async def run(call: ToolCall) -> None:
            with within(self._steps.silence, f"the tool {call.name}"):
                result = await answer_call(call, tools, question)
            message = await self._writer.write(
                partial(exchange.accept, message=result, member=member)
            )
            self._updates.add(Update("tool_result", message=message, call=call))

        async with anyio.create_task_group() as running:
            for call in calls:
                self._updates.add(Update("tool_call", call=call))
                running.start_soon(run, call)

    async def _ask_model(self, purpose: str, instructions: str) -> str:
        question, reply = self._question.message, self.reply
        return await ask_aside(self._writer, self._steps, question, reply, purpose, instructions)

    def _notify(self, text: str) -> None:
        self._updates.add(Update("notice", text))


def _kept_parts(completion: Completion, steps: Steps, request: int) -> list[Part]:
    """Calls that can be run, and only the reasoning that is asked for or must be sent back."""
    parts: list[Part] = []
    ids: set[str] = set()
    for part in completion.parts:
        if isinstance(part, ToolCall):
            if completion.reason == "length" or completion.is_refused:
                continue  # its arguments may be cut short, or be what was refused
            if not part.id or part.id in ids:  # results finish in any order, and pair by id
                part = part.model_copy(update={"id": f"call_{request}_{len(parts)}"})
            ids.add(part.id)
        if not isinstance(part, Reasoning) or part.provider or steps.keep_reasoning:
            parts.append(part)
    if ids or steps.keep_reasoning or (steps.tools and any(map(_is_always_wanted, parts))):
        return parts
    return [part for part in parts if isinstance(part, TextPart)]


def _is_refused(reply: NewMessage) -> bool:
    return reply.extra.get("status") == "refused"


def _is_always_wanted(part: Part) -> bool:
    """Signed reasoning matters only inside a tool loop. The unsigned kind that a provider wants
    back, it wants in every request with tools."""
    return isinstance(part, Reasoning) and bool(part.provider) and not part.signature


def _parse(schema: type[BaseModel], reply: NewMessage) -> str | None:
    """Put the reply's validated data on it, or say what is wrong."""
    text = text_of(reply.content).strip()
    fenced = None if text.startswith("{") else _FENCED.search(text)
    try:
        parsed = schema.model_validate_json(fenced[1] if fenced else text)
    except ValidationError as error:
        return first_problem(error)
    reply.extra["data"] = clean_json(parsed.model_dump(mode="json", by_alias=True), "the data")
    return None
