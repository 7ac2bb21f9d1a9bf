"""The reading half of a conversation. Nothing here writes an event or calls a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from turnlog.adapters.messages.reading import read_one
from turnlog.bootstrap import Wiring
from turnlog.engine.concurrency.twins import twin
from turnlog.engine.decide.plan import Incoming
from turnlog.engine.decide.reference import ConversationRef, conversation_id
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.journal import now
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model.errors import DamagedEvent, InvalidInput, NotFound
from turnlog.engine.model.events import (
    EVENT_TYPES,
    Event,
    HistorySummarized,
    MessageAdded,
    RequestRecorded,
)
from turnlog.engine.model.limits import (
    check_kind,
    clean_name,
    clean_object,
    whole_number,
    whole_numbers,
)
from turnlog.engine.model.messages import Input
from turnlog.engine.model.policy import Policy
from turnlog.engine.request.context import Context
from turnlog.engine.turn.options import Quote, quoted
from turnlog.engine.turn.preview import preview
from turnlog.projections import history as display

if TYPE_CHECKING:
    from turnlog.projections.audit import Audit
    from turnlog.projections.search.query import Hits

T = TypeVar("T")


class ConversationRecord:
    def __init__(self, wiring: Wiring, ref: ConversationRef, even_deleted: bool = False) -> None:
        self._wiring, self._ref, self._even_deleted = wiring, ref, even_deleted

    def __repr__(self) -> str:
        return f"<Conversation {self._ref.name!r}>"

    def _current(self, at: int | None = None) -> ConversationAt:
        conversation = self._ref.current()
        if conversation.state.deleted and not self._even_deleted:
            raise NotFound(f"conversation {self._ref.name} was deleted")
        if at is None:
            return conversation
        if whole_number(at, "at") > (last := conversation.state.seq):
            raise InvalidInput(f"conversation {self._ref.name} has events 1 to {last}, and no {at}")
        return conversation.at(at)

    def _settled(self) -> ConversationAt:
        """As it is now, with the settings that its next write will record."""
        return self._ref.preview(self._current()) if self._ref.pending else self._current()

    @property
    def id(self) -> str:
        """Its name or, once a newer conversation has taken that, `NAME~GENERATION`."""
        return conversation_id(self._wiring.store, self._ref.name, self._ref.generation)

    @property
    def generation(self) -> int:
        """Which conversation of its name it is, from 1."""
        return self._ref.generation

    @property
    def seq(self) -> int:
        """The seq of its last event, or 0 if nothing is stored yet."""
        return self._ref.current().state.seq

    @property
    def user(self) -> str | None:
        conversation = self._current()
        return conversation.started.user if conversation.state.seq else self._ref.user

    @property
    def title(self) -> str:
        return display.title(self._current())

    @property
    def system(self) -> str:
        return self._settled().prompt

    @property
    def policy(self) -> Policy:
        return self._settled().policy

    @property
    def metadata(self) -> dict[str, Any]:
        return clean_object(self._settled().metadata, "the metadata")

    @property
    def ended(self) -> bool:
        return self._current().state.ended

    @property
    def damage(self) -> DamagedEvent | None:
        """Where it is known to stop. What comes before can be read, exported and forked."""
        return self._current().damage

    @property
    def message_count(self) -> int:
        return self._current().state.messages

    @property
    def rounds(self) -> int:
        """The user messages since the last clear."""
        return self._current().state.rounds

    @property
    def request_count(self) -> int:
        return self._current().state.requests

    @property
    def pins(self) -> tuple[int, ...]:
        return self._current().state.pins

    def history(
        self,
        limit: int | None = None,
        *,
        before: int | None = None,
        after: int | None = None,
        at: int | None = None,
    ) -> list[MessageAdded]:
        """The messages, oldest first, as they stand now or stood `at` a seq.

        With a `limit`: the newest ones `before` a seq or, given `after` (0 for the start), the
        first ones after it.
        """
        whole_numbers(limit=limit, before=before, after=after)
        conversation = self._current(at)
        return display.history(conversation, self._clock(conversation, at), limit, before, after)

    def messages(self, *, at: int | None = None) -> Iterator[MessageAdded]:
        """The whole history, lazily, in constant memory."""
        conversation = self._current(at)
        return display.all_messages(conversation, self._clock(conversation, at))

    def newest(self) -> Iterator[MessageAdded]:
        """The finished messages since the last clear, newest first, lazily."""
        conversation = self._current()
        after = max(conversation.state.cleared - 1, 0)
        return visible_messages(conversation, after, backwards=True, page=16)

    def has_key(self, key: str) -> bool:
        """Whether a message was written with this idempotency key."""
        stream = self._current().stream
        return self._wiring.store.find_key(stream, clean_name(key, "the key")) is not None

    def _clock(self, conversation: ConversationAt, at: int | None) -> int | None:
        """The time by which to tell a dead turn, or None where its turn is known to be alive."""
        is_ours = (
            conversation.stream,
            conversation.state.turn,
        ) in self._wiring.journal.running_turns
        return None if is_ours or at is not None else now()

    def events(self, after: int = 0, *, of: Sequence[type[Event]] = ()) -> Iterator[Event]:
        """The raw record, lazily, with what a fork inherits."""
        check_kind(of, Iterable, "of", "a list of event classes")
        kinds = list(of)
        if not all(kind in EVENT_TYPES.values() for kind in kinds):
            raise InvalidInput("of must be a list of event classes, such as turnlog.MessageAdded")
        types = tuple(kind.type for kind in kinds)
        return self._current().events(whole_number(after, "after"), types=types)

    def fold(
        self, step: Callable[[T, Event], T], start: T, *, after: int = 0, at: int | None = None
    ) -> T:
        """A projection of your own: `step(state, event)` over each event after a seq."""
        from turnlog.projections.fold import fold

        return fold(self._current(at), step, start, whole_number(after, "after"))

    def summaries(self, after: int = 0, through: int | None = None) -> list[HistorySummarized]:
        """The summary in force and those that it took in, oldest first: those of them that end
        between two seqs."""
        whole_numbers(through=through)
        return display.summaries(self._current(), whole_number(after, "after"), through)

    def context(
        self,
        message: Input | None = None,
        *,
        quote: Quote = None,
        speaker: str | None = None,
        member: str | None = None,
        at: int | None = None,
    ) -> Context:
        """What the model would see now, or `at` a seq, with or without a next message.

        Where a summary is due, it shows an extracted one that is not saved. Raises `OverBudget`.
        """
        incoming = None
        if message is not None:
            question = read_one("user", message, {"speaker": speaker, "member": member})
            incoming = Incoming(question, quoted(quote))
        return preview(self._wiring, self._ref, self._current(at), incoming, at is not None)

    def requests(self, limit: int | None = None, *, after: int = 0) -> list[RequestRecorded]:
        """Its recorded requests, from number `after` + 1, with `.n`, `.purpose` and `.sha256`."""
        from turnlog.projections.audit import requests

        whole_numbers(limit=limit)
        return list(islice(requests(self._current(), whole_number(after, "after")), limit))

    def audit(self, n: int | None = None, *, reply: int | None = None) -> Audit:
        """Request `n`, the one that produced a `reply`, or the last. Raises `NotFound`."""
        from turnlog.adapters.wire.formats import read_request
        from turnlog.projections.audit import audit, audit_reply

        whole_numbers(n=n, reply=reply)
        if reply is None:
            return audit(self._current(), n, read_request)
        return audit_reply(self._current(), reply, read_request)

    def search(
        self,
        query: str,
        limit: int | None = 20,
        *,
        role: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        all: bool = False,
    ) -> Hits:
        from turnlog.projections.search.asked import Filters
        from turnlog.projections.search.query import search

        filters = Filters(None, role, since, until)
        return search(self._wiring.views, query, filters, self._current(), limit, all)

    ahistory = twin(history)
    afold = twin(fold)
    asummaries = twin(summaries)
    acontext = twin(context)
    arequests = twin(requests)
    ahas_key = twin(has_key)
    aaudit = twin(audit)
    asearch = twin(search)
