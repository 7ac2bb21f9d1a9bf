"""Finding a call's conversation, and recording its request before it leaves."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from turnlog.adapters.recorder.call import RecordedCall
from turnlog.adapters.recorder.caller import Access, Caller, is_in_own_space, own_space
from turnlog.adapters.recorder.recording import Destination, Elsewhere, Place, Recording
from turnlog.adapters.recorder.replies import (
    Candidate,
    ending_digests,
    endings_of,
    find_candidates,
    find_named,
    id_digest,
)
from turnlog.adapters.recorder.request import CallReader, ClientRequest
from turnlog.adapters.recorder.saving import ReplySaver
from turnlog.adapters.wire.sent import Wire
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.model.errors import InvalidInput, NotOwner, TurnlogError
from turnlog.engine.request.ports import Model
from turnlog.engine.turn.runtime import Runtime
from turnlog.projections.views import Views

_CODING_AGENTS = ("codex", "claude-cli")
_MOST_REMEMBERED = 20_000


class Recorder:
    """With `use_policy`, the conversation's policy builds each context in place of the client."""

    def __init__(self, runtime: Runtime, views: Callable[[], Views], use_policy: bool) -> None:
        self._runtime, self._views, self._use_policy = runtime, views, use_policy
        self._reader = cache(CallReader)
        self._saver = ReplySaver()
        # Where this process's newest replies went, which spares most calls a query of the view.
        self._remembered: dict[str, Candidate] = {}

    @property
    def model(self) -> Model | None:
        return self._runtime.steps.model

    def begin(
        self,
        wire: Wire,
        body: bytes,
        headers: Mapping[str, str],
        access: Access,
        destination: Destination,
    ) -> RecordedCall:
        """Record what is new in a call, and its request.

        Raises `InvalidInput`, `NotOwner` and `OverBudget`, having written nothing.
        """
        if access.is_users_token and self._runtime.steps.moderator:
            raise NotOwner("the gateway does not moderate, so it takes no user's token here")
        if headers.get("content-encoding", "identity") != "identity":
            raise InvalidInput("a compressed body cannot be recorded; send it uncompressed")
        is_agent = headers.get("user-agent", "").startswith(_CODING_AGENTS)
        call = self._reader(wire, is_agent).read(body, destination.default_model)
        caller = Caller.of(access, headers, call)
        previous = self._previous(call, caller)
        if caller.is_users_token and _reads_others(call, previous):
            raise NotOwner("a user's token can go on only from a response that it was given here")
        for place in self._places(call, caller, previous):
            recording = Recording(self._runtime, call, caller, place, destination, self._use_policy)
            with suppress(Elsewhere):
                request = recording.run()
                return RecordedCall(call, request, place.ref, self._saver, self._remember)
        raise AssertionError("a new conversation takes any call")

    def _places(
        self, call: ClientRequest, caller: Caller, previous: Candidate | None
    ) -> Iterator[Place]:
        journal = self._runtime.journal
        if caller.conversation:
            ref = self._open(caller.conversation, caller)
            is_here = previous is not None and previous.stream == ref.stream
            yield Place(ref, previous=previous if is_here else None)
        if previous:
            yield Place(self._ref(previous), is_a_guess=True, previous=previous)
        if caller.session:
            with suppress(InvalidInput):
                session = self._open(caller.session, caller)
                yield Place(session, is_a_guess=True)
        if not (call.continues or caller.is_side):
            for candidate in self._candidates(call, caller):
                yield Place(self._ref(candidate), is_a_guess=True, candidate=candidate)
        own = own_space(caller.user) if caller.is_users_token and caller.user else ""
        yield Place(ConversationRef.open(journal, own + os.urandom(6).hex(), caller.owner))

    def _open(self, id: str, caller: Caller) -> ConversationRef:
        """Whether the caller may reach it is decided with the write."""
        ref = ConversationRef.open(self._runtime.journal, id, None)
        ref.user = None if ref.stream else caller.owner
        return ref

    def _ref(self, candidate: Candidate) -> ConversationRef:
        journal = self._runtime.journal
        return ConversationRef.of(journal, journal.current(candidate.stream, fresh=False))

    def _candidates(self, call: ClientRequest, caller: Caller) -> Iterator[Candidate]:
        owner = (caller.owner, caller.is_users_token)
        for ending in endings_of(call):
            if found := self._remembered.get(ending_digests(owner, call.prompt, ending)[0]):
                yield found
        if any(key.role == "assistant" for key in call.keys):
            yield from find_candidates(self._views(), owner, call)

    def _previous(self, call: ClientRequest, caller: Caller) -> Candidate | None:
        """The recorded response that the call names, of those that the caller may reach."""
        id = call.previous_response or next(reversed(call.references), None)
        if id is None:
            return None
        remembered = self._remembered.get(id_digest(id))
        for found in [remembered] if remembered else find_named(self._views(), id):
            with suppress(TurnlogError):  # it is lost or damaged
                started = self._runtime.journal.current(found.stream, fresh=False).started
                is_own = is_in_own_space(started) == caller.is_users_token
                if is_own and caller.reaches(started, is_side=True):
                    return found
        return None

    def _remember(self, digest: str, candidate: Candidate) -> None:
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered = {}
        self._remembered[digest] = candidate


def _reads_others(call: ClientRequest, previous: Candidate | None) -> bool:
    """With the operator's key, the provider would fill in anyone's messages."""
    is_unknown = bool(call.previous_response) and previous is None
    return is_unknown or bool(call.provider_conversation or call.references)
