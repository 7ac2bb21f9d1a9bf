"""The decision that records one call's messages and its request, in one conversation."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from turnlog.adapters.recorder.body import cited_body, literal_body
from turnlog.adapters.recorder.by_policy import policy_spec
from turnlog.adapters.recorder.caller import Caller
from turnlog.adapters.recorder.citing import citable
from turnlog.adapters.recorder.replies import Candidate
from turnlog.adapters.recorder.request import ClientRequest
from turnlog.adapters.wire.sent import Wire
from turnlog.engine.align.account import account_of, held_through
from turnlog.engine.align.held import newest_reply, return_to
from turnlog.engine.align.mirror import Mirror, Sent
from turnlog.engine.align.side_calls import began_with_a_side_call, is_side_call
from turnlog.engine.concurrency.blocking import run_blocking
from turnlog.engine.decide import lease, withdrawals
from turnlog.engine.decide.plan import Found, Need, next_request
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, ConversationClosed, InvalidInput, NotOwner
from turnlog.engine.request.account import Account
from turnlog.engine.request.context import Context
from turnlog.engine.request.ports import Format, Model
from turnlog.engine.request.record import Request, RequestSpec, record_request
from turnlog.engine.request.text import Text
from turnlog.engine.turn.effects import BlockingEffects
from turnlog.engine.turn.runtime import Runtime


class Destination(NamedTuple):
    """Where a call is going. A `provider` that we do not know goes by the format's name.

    `model` writes the summaries if the policy builds the context.
    """

    provider: str | None
    host: str
    model: Model | None = None
    default_model: str | None = None


class Place(NamedTuple):
    """A conversation for a call. If that `is_a_guess`, a call that does not fit goes elsewhere.

    `candidate` is how its history led here, and `previous` is the reply that it names.
    """

    ref: ConversationRef
    is_a_guess: bool = False
    candidate: Candidate | None = None
    previous: Candidate | None = None


class Elsewhere(Exception):
    """The guess was wrong. Nothing was written."""


class _Held(NamedTuple):
    """What the provider holds of the history, through the seq `after`.

    It `is_recorded` if the provider can hold nothing that the log lacks.
    """

    after: int | None = None
    account: Account = ()
    tokens: int = 0
    is_recorded: bool = True


class _Mirrored(NamedTuple):
    mirror: Mirror
    held: _Held


@dataclass(slots=True)
class Recording:
    runtime: Runtime
    call: ClientRequest
    caller: Caller
    place: Place
    destination: Destination
    use_policy: bool

    def run(self) -> Request:
        ref = self.runtime.under_policy(self.place.ref)
        try:
            begun = ref.write(self._decide)
        except (ConversationClosed, NotOwner):
            if self.place.is_a_guess:
                raise Elsewhere from None
            raise
        if isinstance(begun, Request):
            return begun
        # The messages have committed, since a summariser may read them.
        steps = replace(self.runtime.steps.beside(begun), model=self.destination.model)
        effects = BlockingEffects(self.runtime, ref, steps)
        return run_blocking(effects.until_ready(partial(self._go_on, begun)))

    def _decide(self, draft: Draft) -> Request | RequestSpec:
        mirrored = self._mirrored(draft)
        if mirrored is None:
            return self._as_side_call(draft)
        if self.use_policy and mirrored.held.is_recorded:
            return self._by_policy(draft, mirrored.mirror)
        return self._as_sent(draft, mirrored)

    def _mirrored(self, draft: Draft) -> _Mirrored | None:
        """Bring the history in line with the call's. None for a side call, which leaves it be."""
        call, caller, (_, _, candidate, previous) = self.call, self.caller, self.place
        sent = Sent(call.prompt, call.keys, partial(citable, call))
        if caller.is_side is None and not candidate:
            self._take_over_from_side_call(draft, sent)
        self._check_reaches(draft, is_side=True)
        if caller.is_side or (previous and not previous.seq):
            return None
        held = self._held(draft) if call.continues else _Held()
        sent = sent._replace(after=held.after)
        mirror = Mirror(draft, sent, candidate.seq if candidate else 0)
        is_in_doubt = not (mirror.shares_a_reply or candidate) and caller.is_side is None
        if is_in_doubt and is_side_call(draft, sent, call.manner):
            return None
        self._check_reaches(draft, is_side=False)
        if candidate:
            fits = mirror.is_continued(candidate.newest) if candidate.seq else mirror.is_whole()
            if not fits:
                raise Elsewhere
        if draft.state.saved_reply:  # the client has moved on from it, so the mirror must know it
            lease.close_saved_reply(draft)
            mirror = Mirror(draft, sent, candidate.seq if candidate else 0)
        mirror.record(spares_own=caller.is_local)
        if self.use_policy and draft.state.request:
            last = draft.event(draft.state.request, e.RequestRecorded)
            mirror.withdraw_passing_notes(last.question)
        # The policy would show an anonymous client more of the history than it sent.
        if candidate and self.use_policy and caller.owner is None and not mirror.is_entitled():
            raise Elsewhere
        return _Mirrored(mirror, held)

    def _take_over_from_side_call(self, draft: Draft, sent: Sent) -> None:
        """If one got in first, this call begins the chat, and gives it the owner that it lacks."""
        is_first = not self.call.continues and began_with_a_side_call(draft, sent, self.call.manner)
        if is_first := is_first and not Mirror(draft, sent).shares_a_reply:
            withdrawals.withdraw(draft, "side_call", 1, draft.state.seq)
        # A call with only a likely user may enter a chat that has none, so owning it gains nothing.
        may_own = is_first or (draft.state.requests == 1 and not self.caller.user)
        started, owner = draft.started, self.caller.owner
        if may_own and owner and started.user is None and not self.caller.is_users_token:
            name, generation = started.name, started.generation
            draft.record(
                e.ConversationReidentified(
                    **draft.stamp(), name=name, generation=generation, user=owner
                )
            )

    def _check_reaches(self, draft: Draft, is_side: bool) -> None:
        # Whoever has a response's id can have the provider go on from it, whatever we record.
        if not self.caller.reaches(draft.started, is_side or self.place.previous is not None):
            raise NotOwner(f"conversation {draft.label} belongs to another user")

    def _held(self, draft: Draft) -> _Held:
        previous = self.place.previous
        if previous and self.call.previous_response:
            reply = next(draft.oldest(e.MessageAdded, previous.seq - 1, previous.seq), None)
        else:
            reply = newest_reply(draft) if self.call.provider_conversation else None
        if not (reply and reply.request):
            after = 0 if self.call.provider_conversation else draft.state.seq
            return _Held(after, is_recorded=False)
        after = return_to(draft, reply)
        request = draft.event(reply.request, e.RequestRecorded)
        account, tokens = held_through(draft, reply, after), request.estimate + reply.tokens
        return _Held(after, account, tokens, is_recorded=not request.leans_on_provider)

    def _as_sent(self, draft: Draft, mirrored: _Mirrored) -> Request:
        call, (mirror, held) = self.call, mirrored
        context = self._context(held.tokens)
        context.question = mirror.question or (draft.state.question if call.continues else 0)
        context.account = account_of(draft, mirror, held.account)
        if any(fate.endswith("_by_provider") for _, _, fate in context.account):
            context.unsure = context.estimate
        body, written = cited_body(draft, call, mirror.recorded())
        request = record_request(draft, body, context, self._format.name, **self._fields(True))
        draft.last_call = written.numbered(draft.places)
        return request

    def _as_side_call(self, draft: Draft) -> Request:
        context = self._context(0)
        context.account = [(1, draft.state.seq, "not_resent")]
        body, fields = literal_body(self.call), self._fields(True)
        return record_request(draft, body, context, self._format.name, e.SIDE, **fields)

    def _context(self, held_tokens: int) -> Context:
        """What the record tells of a context that the client built."""
        call = self.call
        # A request that the provider holds has the prompt and the tools counted already.
        new, unsure = call.history.total
        tokens = held_tokens + new if held_tokens else call.tokens
        may_be_edited = call.continues or "context_management" in call.members
        return Context(Text(), [], tokens, tokens, unsure=tokens if may_be_edited else unsure)

    def _fields(self, is_as_sent: bool) -> dict[str, Any]:
        call, manner = self.call, self.call.manner
        leans = is_as_sent and bool(call.continues or call.references)
        return {"manner": manner.digest, "tools": manner.tools, "leans_on_provider": leans}

    @property
    def _format(self) -> Format:
        destination, wire = self.destination, self.call.wire
        return _format(
            wire, destination.provider or wire.provider, self.call.model, destination.host
        )

    def _by_policy(self, draft: Draft, mirror: Mirror) -> Request | RequestSpec:
        call = self.call
        question = mirror.question or draft.state.question
        if not question:
            raise InvalidInput(f"`{call.wire.history}` has no user message to answer")
        spec = policy_spec(call, self._format, mirror.recorded(), self.runtime.contexts.count)
        spec = spec._replace(fields=self._fields(False)).answering(question)
        request = next_request(draft, self.runtime.contexts, spec, Found())
        return spec if isinstance(request, Need) else request

    def _go_on(self, spec: RequestSpec, draft: Draft, found: Found) -> Request | Need:
        question = spec.context.question
        if question in Withdrawn(draft, question):
            raise Conflict("a later call edited this one's question; try again")
        return next_request(draft, self.runtime.contexts, spec, found)


@lru_cache(32)
def _format(wire: Wire, provider: str, model: str, host: str) -> Format:
    """The same object for the same model, so that a request can extend the last."""
    return wire.format(provider, model, host)
