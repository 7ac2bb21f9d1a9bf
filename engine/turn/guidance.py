"""The steps around the model's reply: intent, prompt and knowledge before it, suggestions after."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import anyio

from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import NoModel
from turnlog.engine.model.failures import TurnFailed
from turnlog.engine.model.limits import clean_object, clean_text
from turnlog.engine.model.parts import Passage, text_of
from turnlog.engine.request.body import render
from turnlog.engine.request.params import side_params
from turnlog.engine.request.ports import Options
from turnlog.engine.request.record import one_off, record_request, record_response
from turnlog.engine.request.text import Text
from turnlog.engine.turn.calling import run_step
from turnlog.engine.turn.moderation import judge
from turnlog.engine.turn.question import Question
from turnlog.engine.turn.reply import Reply
from turnlog.engine.turn.sending import send
from turnlog.engine.turn.steps import Answer, Moderator, Steps, Suggester
from turnlog.engine.turn.writer import TurnWriter

_SECONDS_FOR_SUGGESTIONS = 15
_QUESTION_TOKENS = 2_000
_REPLY_CHARS = 4_000


class Guidance(NamedTuple):
    """`question` now has its intent. With an `answer`, the model is not needed."""

    question: Question
    answer: Answer | None
    passages: Sequence[Passage]


async def guide(writer: TurnWriter, steps: Steps, question: Question) -> Guidance:
    intent = await run_step(steps.recognizer, question) if steps.recognizer else None
    question = replace(question, intent=intent)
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
    if all(value in (None, []) for value in fields.values()):
        return Guidance(question, answer, ())

    def record(draft: Draft) -> e.TurnGuided:
        return draft.record(e.TurnGuided(**draft.stamp(), question=question.message.seq, **fields))

    return Guidance(question, answer, (await writer.write(record)).passages)


async def suggest_next(
    suggester: Suggester, moderator: Moderator | None, question: Question
) -> tuple[str, ...]:
    """Those that the moderator passes. It leaves some of the turn's time for its ending."""
    left = anyio.current_effective_deadline() - anyio.current_time()
    with anyio.fail_after(min(_SECONDS_FOR_SUGGESTIONS, 0.8 * left)):
        texts = [clean_text(text, "a suggestion") for text in await run_step(suggester, question)]
        passed = [t for t in texts if not (moderator and (await judge(moderator, t)).blocked)]
    return tuple(passed)


async def ask_aside(
    writer: TurnWriter,
    steps: Steps,
    question: e.MessageAdded,
    reply: Reply | None,
    purpose: str,
    instructions: str,
) -> str:
    """A step's own request to the model, about the question and any reply. It is recorded."""
    model, contexts = steps.model, writer.runtime.contexts
    if model is None:
        raise NoModel
    material = contexts.transcript([question], _QUESTION_TOKENS)
    if reply:
        await writer.save(reply)  # so that the request can cite it
        material = Text(material, "\n\nThe reply:\n", reply.saved.slice(0, _REPLY_CHARS))
    context = one_off(clean_text(instructions), material, contexts.count)
    context.question = question.seq
    context.account = [(question.seq, question.seq, "verbatim")]
    body = render(model, context, Options(params=side_params(steps.params), stream=True))
    record = partial(record_request, body=body, context=context, model=model.name)
    request = await writer.write(partial(record, purpose=_purpose(purpose)))
    completion = await send(model, request.body, steps.retries, steps.silence)
    text = text_of(tuple(completion.parts))

    await writer.write(partial(record_response, request=request, usage=completion.usage, text=text))
    return text


def _purpose(given: str) -> str:
    if given in ("reply", "summary", e.SIDE) or not re.fullmatch(r"[a-z_]{1,32}", given):
        raise TurnFailed(f"a step's purpose must be a lower-case word of its own, not {given!r}")
    return given
