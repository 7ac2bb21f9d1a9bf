"""What a turn does when a provider will not take its request, so that later turns still work.

Nothing lasting is decided on an error's wording alone. A limit is kept once a smaller request has
succeeded, and a message is withheld once the provider has refused that very message.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from turnlog.engine.decide import withholding
from turnlog.engine.decide.model_limits import limit_below, requests_to_hold
from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import OverBudget
from turnlog.engine.model.failures import ContextTooLong, Flagged, ProviderError, RequestRefused
from turnlog.engine.model.tokens import attachments_of
from turnlog.engine.request.body import Frame
from turnlog.engine.request.ports import Completion, Model
from turnlog.engine.request.record import Request, RequestSpec, record_response
from turnlog.engine.turn.probes import Culprit, Prober
from turnlog.engine.turn.writer import TurnWriter

_MOST_ATTEMPTS = 6
_TOKENS_THAT_ANY_MODEL_TAKES = 256
_TOKENS_THAT_MAY_BE_TOO_LONG = 1_000


class Recovery:
    """For one turn. `spec` is for the next request, and the methods say whether to send one."""

    def __init__(
        self, writer: TurnWriter, model: Model, spec: RequestSpec, notify: Callable[[str], None]
    ) -> None:
        self._writer, self._model, self.spec, self._notify = writer, model, spec, notify
        self._attempts = 0
        self._has_sent_again = self._has_found_attachment = False
        self._untested_limit: dict[str, object] | None = None

    async def after_refusal(self, request: Request, error: RequestRefused) -> bool:
        self._attempts += 1
        if self._attempts > _MOST_ATTEMPTS:
            return False
        may_be_a_file = error.status == 413 and request.context.unsure
        if isinstance(error, ContextTooLong) and not may_be_a_file:
            goes_on = await self._shrink(request, request.tokens, error)
        else:
            goes_on = await self._find_cause(request, isinstance(error, Flagged))
        if goes_on:
            await self._writer.write(lambda draft: record_response(draft, request, error))
        return goes_on

    async def after_answer(self, request: Request, answer: Completion, is_shown: bool) -> bool:
        """Once some of its text `is_shown`, only later turns can be helped."""
        self._attempts += 1
        goes_on = False
        if answer.reason == "length" and not is_shown:
            goes_on = self._make_room_to_think(request)
        elif answer.is_refused and self._attempts <= _MOST_ATTEMPTS:
            write = self._writer.write
            before = await write(partial(withholding.last_reply, request=request.event))
            if before and before.status == "refused":  # so that question was not the cause
                self._has_sent_again = True
                goes_on = await self._investigate(request, True, to_end=is_shown) and not is_shown
        if goes_on:
            await self._writer.write(
                lambda draft: record_response(draft, request, None, answer.usage)
            )
        return goes_on

    async def after_success(self) -> None:
        self._attempts, self._has_sent_again = 0, False
        if fields := self._untested_limit:
            self._untested_limit = None
            await self._writer.write(
                lambda draft: draft.record(e.LimitLearned.model_validate(draft.stamp() | fields))
            )

    def _make_room_to_think(self, request: Request) -> bool:
        """Only where the limit on the reply was ours."""
        self.spec = spec = self.spec.with_options(needs_room_to_think=True)
        return not Frame(spec.format, request.context.system, spec.options).is_around(request.body)

    async def _shrink(self, request: Request, refused: int, error: ContextTooLong | None) -> bool:
        limit, model = limit_below(refused, error), self._model.name

        def smaller(draft: Draft) -> tuple[RequestSpec, int] | None:
            requests = requests_to_hold(draft.state, model, bool(error and error.limit))
            spec = self.spec.with_context(limit=limit, compacts=requests > 0)
            try:
                context = self._writer.runtime.contexts.build(draft, spec.context, ())
            except OverBudget:
                return None
            # It is larger than the limit if even the question alone is.
            is_smaller = context.tokens < request.tokens and context.budget < refused
            return (spec, requests) if is_smaller else None

        if found := await self._writer.write(smaller):
            self.spec, requests = found
            learned = {"model": model or "", "tokens": limit, "requests": requests}
            self._untested_limit = learned | {"request": request.event.seq}
            self._notify("the provider found the request too long; sending less")
        return bool(found)

    async def _find_cause(self, request: Request, is_flagged: bool) -> bool:
        event = request.event
        if not (is_flagged or event.unsure) and request.tokens < _TOKENS_THAT_ANY_MODEL_TAKES:
            only_new = partial(withholding.is_question_all_that_is_new, request=event)
            if await self._writer.write(only_new):  # then no probe could save this turn
                return False
        return await self._investigate(request, is_flagged)

    async def _investigate(self, request: Request, is_flagged: bool, to_end: bool = False) -> bool:
        prober = Prober(self._writer, self._model, self.spec, request, to_end)
        try:
            return await self._probe(prober, request, is_flagged)
        except ProviderError:  # such as an outage, which leaves the cause unknown
            return False

    async def _probe(self, prober: Prober, request: Request, is_flagged: bool) -> bool:
        question = request.event.question
        find_suspects = partial(withholding.suspects_in, context=request.context)
        suspects = await self._writer.write(find_suspects)
        has_attachment = bool(await self._with_attachments([question]))
        is_worth_probing = bool(suspects) or has_attachment
        if not (is_worth_probing and await prober.accepts(())):
            if has_attachment and await prober.accepts((), with_attachments=False):
                return await self._withhold([question], request, attachments_only=True)
            # Or the fault may be in the settings. If it is the question's, the next turn finds it.
            if is_flagged:
                await self._withhold([question], request, presumed=True)
            return False
        if not self._has_sent_again:  # the refusal may have been a slip
            self._has_sent_again = True
            return True
        culprit = await prober.find_among(suspects) if suspects else None
        return culprit is None or await self._deal_with(
            culprit, suspects, prober, request, is_flagged
        )

    async def _deal_with(
        self,
        culprit: Culprit,
        suspects: Sequence[int],
        prober: Prober,
        request: Request,
        is_flagged: bool,
    ) -> bool:
        seq, tokens = culprit
        if seq and await self._with_attachments([seq]) and await prober.accepts([seq], False):
            # After a second one, the model likely takes none, and probing each would be slow.
            older = [other for other in suspects if other < seq and self._has_found_attachment]
            self._has_found_attachment = True
            seqs = await self._with_attachments([*older, seq])
            return await self._withhold(seqs, request, attachments_only=True)
        if seq and (is_flagged or tokens < _TOKENS_THAT_MAY_BE_TOO_LONG):
            return await self._withhold([seq], request)
        return await self._shrink(request, tokens, None)

    async def _with_attachments(self, seqs: Sequence[int]) -> list[int]:
        def read(draft: Draft) -> list[int]:
            messages = (m for m in draft.events_at(seqs).values() if isinstance(m, e.MessageAdded))
            return [message.seq for message in messages if attachments_of(message.content)]

        return await self._writer.write(read)

    async def _withhold(
        self,
        seqs: Sequence[int],
        request: Request,
        presumed: bool = False,
        attachments_only: bool = False,
    ) -> bool:
        await self._writer.write(
            lambda draft: withholding.withhold(
                draft, seqs, request.event, presumed, attachments_only
            )
        )
        what = "the attachment of message" if attachments_only else "message"
        self._notify(f"the provider refuses {what} {seqs[-1]}; it is left out from now on")
        return True
