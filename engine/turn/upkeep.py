"""Ending expired conversations, and summarising idle ones."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from turnlog.engine.concurrency.blocking import run_blocking
from turnlog.engine.decide import idle
from turnlog.engine.decide.compaction import keep_nothing, take_in
from turnlog.engine.decide.plan import NeedsSummary
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.draft import Draft
from turnlog.engine.model.errors import ConversationClosed
from turnlog.engine.turn.effects import BlockingEffects
from turnlog.engine.turn.runtime import Runtime


@dataclass(frozen=True, slots=True)
class Upkeep:
    """The names of the conversations that it ended, and that it summarised."""

    expired: list[str] = field(default_factory=list)
    summarized: list[str] = field(default_factory=list)


def upkeep(runtime: Runtime, streams: Iterable[str]) -> Upkeep:
    done = Upkeep()
    for stream in streams:
        conversation = runtime.journal.peek(stream)
        ref = runtime.under_policy(ConversationRef.of(runtime.journal, conversation))
        with suppress(ConversationClosed):  # another server was quicker
            draft = ref.preview(conversation)
            if idle.has_expired(draft):
                if ref.write(idle.expire):
                    done.expired.append(ref.name)
            elif _summarize_if_idle(runtime, ref, draft):
                done.summarized.append(ref.name)
    return done


def _summarize_if_idle(runtime: Runtime, ref: ConversationRef, draft: Draft) -> bool:
    through = idle.idle_summary_through(draft)
    if not through:
        return False
    need = NeedsSummary(draft, through, draft.policy.max_tokens)
    effects = BlockingEffects(runtime, ref, runtime.steps)
    attempt = run_blocking(effects.summarize(need, in_background=True))
    if attempt.outcome == "extracted":
        ref.write(partial(take_in, attempt=attempt))
    if is_done := attempt.outcome in ("extracted", "recorded"):
        ref.write(keep_nothing)
    return is_done
