"""Finding out what a provider refuses in a request, by sending it parts of that request.

A probe is recorded like any request, and as a rule is hung up on at its first word.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from turnlog.engine.log.draft import Draft
from turnlog.engine.model.failures import RequestRefused
from turnlog.engine.request.body import render
from turnlog.engine.request.context import Sample
from turnlog.engine.request.ports import Model
from turnlog.engine.request.record import Request, RequestSpec, record_request, record_response
from turnlog.engine.turn.sending import send
from turnlog.engine.turn.writer import TurnWriter


class Culprit(NamedTuple):
    """The smallest part found to be refused, and its request's `tokens`.

    With no `seq`, both its halves were accepted, so the cause is their size together.
    """

    seq: int | None
    tokens: int


class _Answering(Exception):
    """The provider has begun its answer."""


class Prober:
    """Each probe has the `refused` request's question, and a sample of the rest."""

    def __init__(
        self, writer: TurnWriter, model: Model, spec: RequestSpec, refused: Request, to_end: bool
    ) -> None:
        """With `to_end`, each answer is read whole, since only its end shows a refusal."""
        self._emit = None if to_end else _hang_up
        self._writer, self._model, self._spec, self._refused = writer, model, spec, refused
        self._tokens = 0

    async def find_among(self, suspects: Sequence[int]) -> Culprit | None:
        """By halves, the newer first: what a provider has not seen yet is the likelier cause.

        None if the provider does not refuse the same thing twice.
        """
        tokens = self._refused.tokens
        while len(suspects) > 1:
            middle = len(suspects) // 2
            for half in (suspects[middle:], suspects[:middle]):
                if not await self.accepts(half):
                    suspects, tokens = half, self._tokens
                    break
            else:
                return Culprit(None, tokens)
        return None if await self.accepts(suspects) else Culprit(suspects[0], self._tokens)

    async def accepts(self, seqs: Sequence[int], with_attachments: bool = True) -> bool:
        """Raises `ProviderError` if the provider fails for some other reason."""
        sample = Sample(frozenset(seqs), with_attachments)
        request = await self._writer.write(lambda draft: self._record(draft, sample))
        self._tokens, steps = request.tokens, self._writer.steps
        is_accepted, error = True, None
        try:
            answer = await send(self._model, request.body, steps.retries, steps.silence, self._emit)
            is_accepted, usage = not answer.is_refused, answer.usage
        except _Answering:
            usage = None
        except RequestRefused as refusal:
            is_accepted, error, usage = False, refusal, None
        await self._writer.write(lambda draft: record_response(draft, request, error, usage))
        return is_accepted

    def _record(self, draft: Draft, sample: Sample) -> Request:
        format, options = self._spec.format, self._spec.options
        spec = self._spec.context._replace(sample=sample, compacts=False)
        recalled = [r for r in self._refused.context.recalled if r.message.seq in sample.messages]
        context = self._writer.runtime.contexts.build(draft, spec, recalled)
        return record_request(
            draft, render(format, context, options), context, format.name, "probe"
        )


async def _hang_up(*_: str) -> None:
    raise _Answering
