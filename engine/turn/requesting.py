"""Getting each of a turn's requests recorded: compacted, recalled for, and within known limits."""

from __future__ import annotations

from dataclasses import replace

from turnlog.engine import events as e
from turnlog.engine.errors import ContextTooLong
from turnlog.engine.log.head import Draft
from turnlog.engine.prepare import Effort, Unready, settle
from turnlog.engine.request.blocks import Block
from turnlog.engine.request.chat_format import chat_messages
from turnlog.engine.request.context import Context, Needs
from turnlog.engine.request.model import Model, Options
from turnlog.engine.request.record import Request, record_request, reserved_tokens
from turnlog.engine.turn.runtime import Runtime
from turnlog.engine.turn.scribe import Scribe
from turnlog.engine.turn.summarizing import Summarizing

_MOST_SUMMARIZINGS = 4
_SHARE_OF_LIMIT = 0.85
"""Of a provider's limit, what a request may take. The rest is for the reply and our error."""
_SHARE_OF_REFUSED = 0.6


class Requesting:
    def __init__(self, runtime: Runtime, model: Model, options: Options) -> None:
        self._runtime, self._model, self.options = runtime, model, options
        self._reserved = reserved_tokens(options, runtime.contexts.count)
        self._summarizings = 0
        self._last: Request | None = None

    def needs(self, question: int) -> Needs:
        return Needs(self._model.name, self._reserved, question)

    def record(self, draft: Draft, question: int, effort: Effort) -> Request:
        context = settle(draft, self._runtime.contexts, self.needs(question), effort)
        if not (self._last and self._last.context and _extends(context, self._last.context)):
            self.options = replace(self.options, reasoning_from=draft.state.seq + 1)
        body = self._model.render(context, self.options)
        return record_request(draft, body, context, self._model.name)

    def sent(self, request: Request) -> None:
        self._last = request

    async def next(self, scribe: Scribe, question: int) -> Request:
        def first(draft: Draft) -> Request:
            effort = self._runtime.effort(draft, self._model)
            spent = self._summarizings >= _MOST_SUMMARIZINGS
            return self.record(draft, question, Effort.AFTER_SUMMARIZER if spent else effort)

        try:
            return await scribe.write_slowly(first)
        except Unready as unready:
            assert unready.context
            due, budget = unready.context.due, unready.context.budget
        done = await Summarizing(self._runtime, scribe.handle, self._model, budget).run(due)
        self._summarizings += 1 if done else _MOST_SUMMARIZINGS
        return await scribe.write_slowly(
            lambda d: self.record(d, question, Effort.AFTER_SUMMARIZER)
        )

    def learn(self, draft: Draft, refused: Request, error: ContextTooLong) -> None:
        """Remember a budget that the model should accept."""
        share = _SHARE_OF_REFUSED
        if error.limit and error.requested and error.requested > error.limit:
            share = _SHARE_OF_LIMIT * error.limit / error.requested
        tokens = int(refused.tokens * share)
        if error.limit and not error.requested and error.limit < refused.tokens:
            tokens = int(_SHARE_OF_LIMIT * error.limit)
        draft.record(
            e.LimitLearned(**draft.stamp(), model=self._model.name or "", tokens=max(tokens, 1))
        )
        # If not even the question fits, this raises, and the useless limit is not kept.
        self._runtime.contexts.build(draft, self.needs(refused.event.question))


def _extends(context: Context, earlier: Context) -> bool:
    """Whether a context only appends to an earlier one."""
    return (
        str(context.system) == str(earlier.system)
        and len(context.blocks) > len(earlier.blocks)
        and all(
            a is b or _words(a) == _words(b)
            for a, b in zip(context.blocks, earlier.blocks, strict=False)
        )
    )


def _words(block: Block) -> bytes:
    return block.piece(chat_messages).data
