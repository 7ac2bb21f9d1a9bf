"""`prepare`: a recorded request for a caller's own client."""

from functools import partial

from turnlog.engine.decide.answers import newest_question
from turnlog.engine.decide.plan import Found, Incoming, Need, accept_question, next_request
from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, InvalidInput, Rejected
from turnlog.engine.request.body import Frame
from turnlog.engine.request.context import recalled_by
from turnlog.engine.request.ports import ContextPort
from turnlog.engine.request.recipe import rebuild
from turnlog.engine.request.record import Request, RequestSpec
from turnlog.engine.turn.effects import Effects


async def prepare(
    effects: Effects, spec: RequestSpec, incoming: Incoming | None, member: str | None = None
) -> Request:
    """The question, if there is one, and its request share a commit. Raises `Rejected`."""
    runtime = effects.runtime
    if incoming and (verdict := await effects.moderate(incoming.message)):
        incoming = incoming._replace(verdict=verdict)
    outcome = await effects.until_ready(
        partial(_ask, runtime.contexts, spec, incoming)
        if incoming
        else partial(_go_on, runtime.contexts, spec, member)
    )
    if isinstance(outcome, e.MessageModerated):
        raise Rejected(f"the moderator blocked the message: {outcome.reason}")
    return outcome


def _go_on(
    contexts: ContextPort, spec: RequestSpec, member: str | None, draft: Draft, found: Found
) -> Request | Need:
    if not draft.state.messages:
        raise InvalidInput(f"conversation {draft.label} has no message to answer")
    if member is not None:
        spec = spec.answering(newest_question(draft, member))
    return next_request(draft, contexts, spec, found)


def _ask(
    contexts: ContextPort, spec: RequestSpec, incoming: Incoming, draft: Draft, found: Found
) -> Request | e.MessageModerated | Need:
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
    recalled = recalled_by(request, (m for m in messages if isinstance(m, e.MessageAdded)))
    context = contexts.build(then, spec.context, recalled)
    body = rebuild(draft, request).body
    has_same_options = Frame(spec.format, context.system, spec.options).is_around(body)
    if not has_same_options or request.model != spec.format.name:
        raise Conflict(f"that key was used for request {request.n}, which had other options")
    return Request(body, request, context)
