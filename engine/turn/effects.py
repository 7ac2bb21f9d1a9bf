"""The one loop from a decision to its result, and the slow work that a plan can ask for.

A turn, `prepare`, the gateway, a preview and a replay all run it. They differ only in how they
write and how they wait.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from turnlog.engine.concurrency.twins import twin
from turnlog.engine.decide.compaction import SummaryAttempt, extract_summary
from turnlog.engine.decide.plan import Found, Need, NeedsRecall, NeedsReferent, NeedsSummary
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.draft import Draft
from turnlog.engine.model.messages import NewMessage, Verdict
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.steps import Steps

T = TypeVar("T")


class Effects:
    """For an event loop. The model of the `steps` writes the summaries, unless the policy
    names another."""

    def __init__(self, runtime: Runtime, ref: ConversationRef, steps: Steps) -> None:
        self.runtime, self.ref, self.steps = runtime, ref, steps

    async def until_ready(self, decide: Callable[[Draft, Found], T | Need]) -> T:
        """Run a decision again and again, until it needs nothing more and commits."""
        found = Found()
        while isinstance(step := await self.write(partial(_with, decide, found)), Need):
            found = await self._meet(step, found)
        return step

    async def _meet(self, need: Need, found: Found) -> Found:
        contexts = self.runtime.contexts
        if isinstance(need, NeedsReferent):
            referent = await self.run(contexts.referent, need.draft, need.text, need.member)
            return found._replace(referent=referent or 0)
        if isinstance(need, NeedsSummary):
            return found._replace(summary=await self.summarize(need))
        assert isinstance(need, NeedsRecall)
        recalled = await self.run(contexts.recall, need.draft, need.context)
        return found._replace(recollection=recalled._replace(hash=need.draft.base.hash))

    async def summarize(self, need: NeedsSummary, in_background: bool = False) -> SummaryAttempt:
        runtime, draft = self.runtime, need.draft
        if draft.stream in runtime.summarizing_ahead:
            return SummaryAttempt(need.through, "overtaken")
        if not (runtime.summary_function or self.steps.model or draft.policy.summary_model):
            return await self.extract(need)
        from turnlog.engine.turn.summarizer import Summarizer

        summarizer = Summarizer(runtime, self.ref, self.steps, need.budget, in_background)
        return await self.wait_for(summarizer.run, need.through)

    async def extract(self, need: NeedsSummary) -> SummaryAttempt:
        contexts = self.runtime.contexts
        return await self.run(extract_summary, need.draft, contexts, need.through, need.budget)

    async def moderate(self, message: NewMessage) -> Verdict | None:
        steps = self.steps
        if steps.moderator is None:
            return None
        from turnlog.engine.turn.moderation import judge_question

        return await self.wait_for(
            judge_question, steps.moderator, message, steps.silence or steps.seconds
        )

    async def write(self, decide: Callable[[Draft], T]) -> T:
        return await self.ref.awrite(decide)

    async def run(self, blocking: Callable[..., T], *args: Any) -> T:
        return await twin(blocking)(*args)

    async def wait_for(self, work: Callable[..., Awaitable[T]], *args: Any) -> T:
        return await work(*args)


class BlockingEffects(Effects):
    """For `run_blocking`."""

    async def write(self, decide: Callable[[Draft], T]) -> T:
        return self.ref.write(decide)

    async def run(self, blocking: Callable[..., T], *args: Any) -> T:
        return blocking(*args)

    async def wait_for(self, work: Callable[..., Awaitable[T]], *args: Any) -> T:
        return self.runtime.portal.call(work, *args)


class OfflineEffects(BlockingEffects):
    """It calls no model: every summary is extracted."""

    async def summarize(self, need: NeedsSummary, in_background: bool = False) -> SummaryAttempt:
        return await self.extract(need)


def _with(decide: Callable[[Draft, Found], T], found: Found, draft: Draft) -> T:
    return decide(draft, found)
