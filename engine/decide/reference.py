"""A reference to one conversation, which may not be stored yet.

A conversation lives in a stream with a random id, because its name may be personal and must be
erasable. A name that is asked for again after an end or delete starts its next generation. The
bare name means the newest generation, and `NAME~2` always means the second.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from turnlog.engine.concurrency.twins import twin
from turnlog.engine.decide.commands import require_open
from turnlog.engine.decide.lease import LeaseCheck, SilentTurn, interrupt
from turnlog.engine.decide.settings import PendingSettings
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.journal import Journal, Postponed, now
from turnlog.engine.log.lineage import Lineage, new_stream
from turnlog.engine.log.store import Store
from turnlog.engine.model.errors import ConversationClosed, InvalidInput, NotFound, NotOwner
from turnlog.engine.model.events import ConversationDeleted, ConversationStarted
from turnlog.engine.model.limits import clean_name
from turnlog.engine.model.state import State

T = TypeVar("T")
Earlier = Callable[[Draft], T | None] | None

_WITH_GENERATION = re.compile(r"(.+)~([1-9][0-9]{0,8})")


class ConversationRef:
    def __init__(
        self, journal: Journal, name: str, generation: int, stream: str | None, user: str | None
    ) -> None:
        self.journal, self.name, self.generation = journal, name, generation
        self.stream, self.user = stream, user
        self.pending: PendingSettings | None = None
        self._lease = LeaseCheck(journal)

    @classmethod
    def open(cls, journal: Journal, id: str | None, user: str | None) -> ConversationRef:
        """The open conversation with this id, or the one that its first write will start."""
        user = None if user is None else clean_name(user, "the user")
        if id is None:
            return cls(journal, os.urandom(6).hex(), 1, None, user)
        if _WITH_GENERATION.fullmatch(clean_name(id, "the conversation id")):
            try:
                return cls.find(journal, id, user)
            except NotFound:
                raise InvalidInput(f"a new id cannot end in ~ and a number: {id!r}") from None
        name = clean_name(id, "the conversation id")
        generation, stream = journal.store.find_name(name) or (0, None)
        if stream:
            conversation = journal.current(stream)
            if not (conversation.state.ended or conversation.state.deleted):
                _check_owner(conversation, user)
                return cls(journal, name, generation, stream, user)
        return cls(journal, name, generation + 1, None, user)

    @classmethod
    def find(
        cls, journal: Journal, id: str, user: str | None, deleted: bool = False
    ) -> ConversationRef:
        """A stored conversation, ended or not. Raises `NotFound`."""
        name, generation = split_id(id)
        if found := journal.store.find_name(name, generation):
            conversation = journal.current(found[1])
            if deleted or not conversation.state.deleted:
                _check_owner(conversation, user)
                return cls(journal, name, *found, user)
        raise NotFound(f"there is no conversation {id!r}; `turnlog list` shows them")

    @classmethod
    def of(cls, journal: Journal, conversation: ConversationAt) -> ConversationRef:
        started = conversation.started
        return cls(journal, started.name, started.generation, conversation.stream, None)

    def current(self, fresh: bool = True) -> ConversationAt:
        """As it is stored now, which may be with no event at all."""
        if self.stream is None:
            found = self.journal.store.find_name(self.name, self.generation)
            if found is None:
                lineage = Lineage(self.journal.store, new_stream(), None)
                lineage.label = self.name
                return ConversationAt(lineage, State())
            _check_owner(self.journal.current(found[1]), self.user)  # someone else started it
            self.stream = found[1]
        return self.journal.current(self.stream, fresh)

    def draft(self, fresh: bool = True) -> Draft:
        return Draft(self.current(fresh), now())

    def preview(self, conversation: ConversationAt | None = None) -> Draft:
        """The draft that the next write would start from. It is never committed."""
        draft = Draft(conversation or self.current(), now())
        self.begin(draft, can_listen=False)
        return draft

    def committed(self, draft: Draft) -> None:
        self.stream = draft.batch.stream

    def begin(self, draft: Draft, can_listen: bool = True) -> SilentTurn | None:
        """Record what must come before any other event: the start, the pending settings, and the
        end of a turn whose process died."""
        if not draft.state.seq:
            draft.record(
                ConversationStarted(
                    **draft.stamp(), generation=self.generation, name=self.name, user=self.user
                )
            )
        if self.pending:
            self.pending.record(draft)
        is_answering = draft.state.turn or draft.state.saved_reply
        return self._lease.close_if_dead(draft, can_listen) if is_answering else None

    def write(self, decide: Callable[[Draft], T], earlier: Earlier[T] = None) -> T:
        """Raises `ConversationClosed` if the conversation is ended or deleted.

        If `earlier` finds what a first attempt at this write gave, that is returned, even if that
        attempt ended the conversation.
        """
        whole = partial(self._begin_and_decide, decide, earlier)
        while isinstance(result := self.journal.write(self, whole), SilentTurn):
            self._lease.listen(result)
        return self._decided(result)

    async def awrite(self, decide: Callable[[Draft], T], earlier: Earlier[T] = None) -> T:
        whole = partial(self._begin_and_decide, decide, earlier)
        while isinstance(result := await self.journal.awrite(self, whole), SilentTurn):
            await twin(self._lease.listen)(result)
        return self._decided(result)

    def _begin_and_decide(
        self, decide: Callable[[Draft], T], earlier: Earlier[T], draft: Draft
    ) -> T | SilentTurn:
        found = earlier(draft) if earlier and not draft.state.deleted else None
        if found and draft.state.ended:
            return found
        require_open(draft)
        return self.begin(draft) or found or decide(draft)

    def _decided(self, result: T) -> T:
        if not isinstance(result, Postponed):
            self.pending = None
        return result

    def interrupt(self) -> bool:
        """Returns whether there was a turn to stop."""
        with suppress(ConversationClosed):
            return bool(self.current().state.turn) and self.write(interrupt)
        return False

    def delete(self) -> None:
        """It works on an ended or damaged conversation too."""

        def delete(draft: Draft) -> None:
            if not draft.state.seq:
                self.begin(draft)
            if not draft.state.deleted:
                draft.record(ConversationDeleted(**draft.stamp()))

        self.journal.write(self, delete)


def split_id(id: str) -> tuple[str, int | None]:
    """A conversation id as a name and, if it gives one, a generation."""
    id = clean_name(id, "the conversation id")
    match = _WITH_GENERATION.fullmatch(id)
    return (match[1], int(match[2])) if match else (id, None)


def conversation_id(store: Store, name: str, generation: int) -> str:
    newest = store.find_name(name)
    return f"{name}~{generation}" if newest and newest[0] > generation else name


def _check_owner(conversation: ConversationAt, user: str | None) -> None:
    if user is not None and user != conversation.started.user:
        raise NotOwner(f"conversation {conversation.label} does not belong to {user!r}")
