"""The reading half of a conversation. Nothing here writes an event or calls a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from turnlog.api.twins import twin
from turnlog.api.wiring import Wiring
from turnlog.engine.errors import DamagedEvent, InvalidInput, NotFound
from turnlog.engine.events import (
    EVENT_TYPES,
    Event,
    HistorySummarized,
    MessageAdded,
    RequestRecorded,
)
from turnlog.engine.handle import Handle, conversation_id
from turnlog.engine.limits import check_kind, clean_object, whole_number, whole_numbers
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.journal import now
from turnlog.engine.messages import Input, NewMessage, read_message
from turnlog.engine.policy import Policy
from turnlog.engine.prepare import Effort, add_question, settle
from turnlog.engine.request.context import Context, Needs
from turnlog.engine.request.model import Options
from turnlog.engine.request.record import reserved_tokens
from turnlog.projections import history as display

if TYPE_CHECKING:
    from turnlog.projections.audit import Audit
    from turnlog.projections.search import Hits

T = TypeVar("T")
Quote = int | Sequence[int] | None


class ConversationRecord:
    def __init__(self, wiring: Wiring, handle: Handle, even_deleted: bool = False) -> None:
        self._wiring, self._handle, self._even_deleted = wiring, handle, even_deleted

    def __repr__(self) -> str:
        return f"<Conversation {self._handle.name!r}>"

    def _head(self, at: int | None = None) -> Head:
        head = self._handle.head()
        if head.state.deleted and not self._even_deleted:
            raise NotFound(f"conversation {self._handle.name} was deleted")
        if at is None:
            return head
        if whole_number(at, "at") > head.state.seq:
            raise InvalidInput(
                f"conversation {self._handle.name} has events 1 to {head.state.seq}, and no {at}"
            )
        return head.at(at)

    def _settled(self) -> Head:
        """The head, with the settings that its next write will record."""
        return self._handle.preview(self._head()) if self._handle.given else self._head()

    @property
    def id(self) -> str:
        """Its name or, once a newer conversation has taken that, `NAME~GENERATION`."""
        return conversation_id(self._wiring.store, self._handle.name, self._handle.generation)

    @property
    def seq(self) -> int:
        """The seq of its last event, or 0 if nothing is stored yet."""
        return self._handle.head().state.seq

    @property
    def user(self) -> str | None:
        head = self._head()
        return head.started.user if head.state.seq else self._handle.user

    @property
    def title(self) -> str:
        return display.title(self._head())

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
        return self._head().state.ended

    @property
    def damage(self) -> DamagedEvent | None:
        """Where it is known to stop. What comes before can be read, exported and forked."""
        return self._head().damage

    @property
    def message_count(self) -> int:
        return self._head().state.messages

    @property
    def request_count(self) -> int:
        return self._head().state.requests

    @property
    def pins(self) -> tuple[int, ...]:
        return self._head().state.pins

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
        head = self._head(at)
        return display.history(head, self._clock(head, at), limit, before, after)

    def messages(self, *, at: int | None = None) -> Iterator[MessageAdded]:
        """The whole history, lazily, in constant memory."""
        head = self._head(at)
        return display.all_messages(head, self._clock(head, at))

    def _clock(self, head: Head, at: int | None) -> int | None:
        """The time by which to tell a dead turn, or None where its turn is known to be alive."""
        is_ours = (head.lineage.stream, head.state.turn) in self._wiring.journal.running_turns
        return None if is_ours or at is not None else now()

    def events(self, after: int = 0, *, of: Sequence[type[Event]] = ()) -> Iterator[Event]:
        """The raw record, lazily, with what a fork inherits."""
        check_kind(of, Iterable, "of", "a list of event classes")
        kinds = list(of)
        if not all(kind in EVENT_TYPES.values() for kind in kinds):
            raise InvalidInput("of must be a list of event classes, such as turnlog.MessageAdded")
        types = tuple(kind.type for kind in kinds)
        return self._head().events(whole_number(after, "after"), types=types)

    def fold(
        self, step: Callable[[T, Event], T], start: T, *, after: int = 0, at: int | None = None
    ) -> T:
        """A projection of your own: `step(state, event)` over each event after a seq."""
        from turnlog.projections.fold import fold

        return fold(self._head(at), step, start, whole_number(after, "after"))

    def summaries(self, after: int = 0, through: int | None = None) -> list[HistorySummarized]:
        """The summary in force and those that it took in, oldest first: those of them that end
        between two seqs."""
        whole_numbers(through=through)
        return display.summaries(self._head(), whole_number(after, "after"), through)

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
        wiring, head = self._wiring, self._head(at)
        model, tools = wiring.steps.model, wiring.steps.tools
        reserved = 0
        if tools:
            options = Options([tool.schema for tool in tools])
            reserved = reserved_tokens(options, wiring.contexts.count)
        needs = Needs(model.name if model else head.state.model, reserved, preview=True)
        given = self._handle.given
        if message is None and not (head.state.turn or (given and given.changes(head))):
            context = wiring.contexts.build(head, needs)
            if not (context.due or context.recall_room):
                return context
        draft = self._handle.preview(head) if at is None else Draft(head, now())
        if message is not None:
            question = new_message("user", message, speaker=speaker, member=member)
            add_question(draft, wiring.contexts, question, quoted(quote), Effort.OFFLINE)
        return settle(draft, wiring.contexts, needs, Effort.OFFLINE)

    def requests(self, limit: int | None = None, *, after: int = 0) -> list[RequestRecorded]:
        """Its recorded requests, from number `after` + 1, with `.n`, `.purpose` and `.sha256`."""
        from turnlog.projections.audit import requests

        whole_numbers(limit=limit)
        return list(islice(requests(self._head(), whole_number(after, "after")), limit))

    def audit(self, n: int | None = None, *, reply: int | None = None) -> Audit:
        """Request `n`, the one that produced a `reply`, or the last. Raises `NotFound`."""
        from turnlog.projections.audit import audit, audit_reply

        whole_numbers(n=n, reply=reply)
        return audit(self._head(), n) if reply is None else audit_reply(self._head(), reply)

    def search(self, query: str, limit: int | None = 20, *, all: bool = False) -> Hits:
        from turnlog.projections.search import search

        return search(self._wiring.views, query, None, self._head(), limit, all)

    ahistory = twin(history)
    afold = twin(fold)
    asummaries = twin(summaries)
    acontext = twin(context)
    arequests = twin(requests)
    aaudit = twin(audit)
    asearch = twin(search)


def new_message(role: str, content: Input | None, **fields: Any) -> NewMessage:
    message: Mapping[str, Any] = {"role": role, "content": content}
    given = {name: value for name, value in fields.items() if value is not None}
    return read_message({**message, **given} if given else message)


def quoted(quote: Quote) -> Sequence[int]:
    if quote is None:
        return ()
    return list(dict.fromkeys(quote)) if isinstance(quote, list | tuple) else [quote]  # type: ignore[list-item]
