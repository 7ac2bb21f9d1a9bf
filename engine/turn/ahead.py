"""Writing a summary in the background, shortly before a turn would have to wait for it."""

import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.model.errors import TurnlogError
from turnlog.engine.request.context import ContextSpec
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.steps import Steps
from turnlog.engine.turn.summarizer import Summarizer

_SHARE_AHEAD = 0.05
"""How much of the budget before the threshold it is started."""


def summarize_ahead(runtime: Runtime, ref: ConversationRef, steps: Steps) -> None:
    """After a turn. It returns at once."""
    start = runtime.summarize_ahead_from
    if start is not None and time.monotonic() >= start:
        # From a thread of its own: a portal cannot be called from the loop that it runs.
        threading.Thread(target=_start_if_due, args=(runtime, ref, steps), daemon=True).start()


def _start_if_due(runtime: Runtime, ref: ConversationRef, steps: Steps) -> None:
    with suppress(TurnlogError, RuntimeError):  # the next turn meets the same, and reports it
        conversation = ref.current()
        margin = int(_SHARE_AHEAD * conversation.policy.max_tokens)
        spec = ContextSpec(steps.model.name if steps.model else None, margin, preview=True)
        context = runtime.contexts.build(conversation, spec)
        is_open = runtime.summarize_ahead_from is not None
        if is_open and context.due and conversation.policy.strategy != "truncate":
            summarizer = Summarizer(runtime, ref, steps, context.budget, in_background=True)
            work = partial(summarizer.run, context.due)
            runtime.portal.start_task_soon(_run_alone, runtime, conversation.stream, work)


async def _run_alone(runtime: Runtime, stream: str, work: Callable[[], Awaitable[object]]) -> None:
    if stream not in runtime.summarizing_ahead:
        runtime.summarizing_ahead.add(stream)
        try:
            await work()
        finally:
            runtime.summarizing_ahead.discard(stream)
