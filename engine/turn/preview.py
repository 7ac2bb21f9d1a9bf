"""What the model would see: the same plan as for a request, on drafts that are never committed."""

from collections.abc import Callable
from typing import TypeVar

from turnlog.engine.concurrency.blocking import run_blocking
from turnlog.engine.decide.plan import Found, Incoming, Need, accept_question, plan
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.journal import now
from turnlog.engine.request.context import Context, ContextSpec
from turnlog.engine.request.ports import ContextPort
from turnlog.engine.request.record import reserved_tokens
from turnlog.engine.turn.effects import OfflineEffects
from turnlog.engine.turn.runtime import Runtime

T = TypeVar("T")


class _InMemory(OfflineEffects):
    def __init__(self, runtime: Runtime, ref: ConversationRef, draft: Callable[[], Draft]) -> None:
        super().__init__(runtime, ref, runtime.steps)
        self._draft = draft

    async def write(self, decide: Callable[[Draft], T]) -> T:
        return decide(self._draft())


def preview(
    runtime: Runtime,
    ref: ConversationRef,
    conversation: ConversationAt,
    incoming: Incoming | None,
    is_past: bool,
) -> Context:
    """The present is shown as its next write would find it, with any pending settings."""
    contexts, steps = runtime.contexts, runtime.steps
    model = steps.model.name if steps.model else conversation.state.model
    reserved = reserved_tokens(steps.options(), contexts.count) if steps.tools else 0
    spec = ContextSpec(model, reserved, preview=True)

    has_pending = ref.pending and ref.pending.changes(conversation)
    if not (incoming or has_pending or conversation.state.turn):
        context = _as_it_stands(conversation, contexts, spec)
        if not (context.due or context.keeping or context.recall_room):  # there is nothing to plan
            return context

    def draft() -> Draft:
        return Draft(conversation, now()) if is_past else ref.preview(conversation)

    def decide(draft: Draft, found: Found) -> Context | Need:
        question = incoming and accept_question(draft, contexts, incoming, found)
        return question if isinstance(question, Need) else plan(draft, contexts, spec, found)

    return run_blocking(_InMemory(runtime, ref, draft).until_ready(decide))


def _as_it_stands(
    conversation: ConversationAt, contexts: ContextPort, spec: ContextSpec
) -> Context:
    last: tuple[ContextSpec, Context] | None = conversation.last_preview
    if last is None or last[0] != spec:
        last = conversation.last_preview = spec, contexts.build(conversation, spec)
    return last[1]
