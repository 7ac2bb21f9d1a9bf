"""`prepare`: a recorded request for a caller's own client."""

from functools import partial

from turnlog.engine.decide.plan import Found, Incoming, Need, accept_question, next_request
from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, InvalidInput, Rejected
from turnlog.engine.request.context import Recalled
from turnlog.engine.request.ports import ContextPort
from turnlog.engine.request.recipe import rebuild
from turnlog.engine.request.record import Request, RequestSpec
from turnlog.engine.turn.effects import Effects


async def prepare(effects: Effects, spec: RequestSpec, incoming: Incoming | None) -> Request:
    """The question, if there is one, and its request share a commit. Raises `Rejected`."""
    runtime = effects.runtime
    if incoming and (verdict := await effects.moderate(runtime.steps, incoming.message)):
        incoming = incoming._replace(verdict=verdict)
    outcome = await effects.until_ready(partial(_decide, runtime.contexts, spec, incoming))
    if isinstance(outcome, e.MessageModerated):
        raise Rejected(f"the moderator blocked the message: {outcome.reason}")
    return outcome


def _decide(
    contexts: ContextPort, spec: RequestSpec, incoming: Incoming | None, draft: Draft, found: Found
) -> Request | e.MessageModerated | Need:
    if incoming is None:
        if not draft.state.messages:
            raise InvalidInput(f"conversation {draft.label} has no message to answer")
        return next_request(draft, contexts, spec, found)
    question = accept_question(draft, contexts, incoming, found)
    if isinstance(question, Need):
        return question
    if question.status == "rejected":
        return next(draft.oldest(e.MessageModerated, question.seq))
    if question.seq <= draft.base_seq:
        return _prepared_before(draft, contexts, spec, question.seq)
    return next_request(draft, contexts, spec, found)


def _prepared_before(
    draft: Draft, contexts: ContextPort, spec: RequestSpec, question: int
) -> Request:
    """A retry gets the recorded bytes, and the context as it was planned then."""
    request = next(draft.oldest(e.RequestRecorded, question), None)
    if request is None or request.question != question:
        raise Conflict(f"that key was used for message {question}, which has no request")
    if request.erased:
        raise Conflict(f"that key was used for request {request.n}, which was partly erased since")
    then = draft.base.at(request.seq - 1)
    messages = then.events_at(request.recalled).values()
    recalled = [
        Recalled(message, reason)
        for message, reason in zip(messages, request.recall_reasons, strict=True)
        if isinstance(message, e.MessageAdded)
    ]
    context = contexts.build(then, spec.context, recalled)
    if context.estimate != request.estimate:
        raise Conflict(f"that key was used for request {request.n}, which had other options")
    return Request(rebuild(draft, request).body, request, context)
