"""A caller's hold on one conversation, which may not be stored yet.

A conversation lives in a stream with a random id, because its name may be personal and must be
erasable. A name that is asked for again after an end or delete starts its next generation. The
bare name means the newest generation, and `NAME~2` always means the second.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from turnlog.engine import decisions
from turnlog.engine.errors import ConversationClosed, InvalidInput, NotFound, NotOwner
from turnlog.engine.events import ConversationDeleted, ConversationStarted
from turnlog.engine.limits import clean_name
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.journal import Journal, now
from turnlog.engine.log.lineage import Lineage, new_stream
from turnlog.engine.log.state import State
from turnlog.engine.log.store import Store
from turnlog.engine.policy import Policy
from turnlog.engine.turn.lease import LeaseCheck, SilentTurn, interrupt

T = TypeVar("T")

_WITH_GENERATION = re.compile(r"(.+)~([1-9][0-9]{0,8})")


@dataclass(frozen=True, slots=True)
class Given:
    """Settings given explicitly. They are recorded with the handle's next write."""

    policy: Policy | None = None
    system: str | None = None
    metadata: dict[str, Any] | None = None

    def changes(self, head: Head) -> bool:
        return bool(decisions.changed(head, self.policy, self.system, self.metadata))


class Handle:
    def __init__(
        self, journal: Journal, name: str, generation: int, stream: str | None, user: str | None
    ) -> None:
        self.journal, self.name, self.generation = journal, name, generation
        self.stream, self.user = stream, user
        self.given: Given | None = None
        self._lease = LeaseCheck(journal)

    @classmethod
    def open(cls, journal: Journal, id: str | None, user: str | None) -> Handle:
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
            head = journal.head(stream)
            if not (head.state.ended or head.state.deleted):
                _check_owner(head, user)
                return cls(journal, name, generation, stream, user)
        return cls(journal, name, generation + 1, None, user)

    @classmethod
    def find(cls, journal: Journal, id: str, user: str | None, deleted: bool = False) -> Handle:
        """A stored conversation, ended or not. Raises `NotFound`."""
        name, generation = split_id(id)
        if found := journal.store.find_name(name, generation):
            head = journal.head(found[1])
            if deleted or not head.state.deleted:
                _check_owner(head, user)
                return cls(journal, name, *found, user)
        raise NotFound(f"there is no conversation {id!r}; `turnlog list` shows them")

    @classmethod
    def of(cls, journal: Journal, head: Head) -> Handle:
        started = head.started
        return cls(journal, started.name, started.generation, head.lineage.stream, None)

    def head(self, fresh: bool = True) -> Head:
        """An empty head, if nothing is stored yet."""
        if self.stream is None:
            found = self.journal.store.find_name(self.name, self.generation)
            if found is None:
                lineage = Lineage(self.journal.store, new_stream(), None)
                lineage.label = self.name
                return Head(lineage, State())
            _check_owner(self.journal.head(found[1]), self.user)  # someone else started it
            self.stream = found[1]
        return self.journal.head(self.stream, fresh)

    def draft(self, fresh: bool = True) -> Draft:
        return Draft(self.head(fresh), now())

    def preview(self, head: Head | None = None) -> Draft:
        """The draft that the next write would start from. It is never committed."""
        draft = Draft(head or self.head(), now())
        self.begin(draft, can_listen=False)
        return draft

    def committed(self, draft: Draft) -> None:
        self.stream = draft.batch.stream

    def begin(self, draft: Draft, can_listen: bool = True) -> None:
        """Record what must come before any other event: the start, the given settings, and the
        end of a turn whose process died."""
        if not draft.state.seq:
            draft.record(
                ConversationStarted(
                    **draft.stamp(), generation=self.generation, name=self.name, user=self.user
                )
            )
        if given := self.given:
            decisions.configure(draft, given.policy, given.system, given.metadata)
        self._lease.close_if_dead(draft, can_listen)

    def write(self, decide: Callable[[Draft], T]) -> T:
        """Raises `ConversationClosed` if the conversation is ended or deleted."""
        while True:
            try:
                result = self.journal.write(self, self._opening(decide))
            except SilentTurn as silent:
                self._lease.listen(silent)
            else:
                self.given = None
                return result

    async def awrite(self, decide: Callable[[Draft], T]) -> T:
        while True:
            try:
                result = await self.journal.awrite(self, self._opening(decide))
            except SilentTurn as silent:
                import anyio

                await anyio.to_thread.run_sync(self._lease.listen, silent)
            else:
                self.given = None
                return result

    def interrupt(self) -> bool:
        """Returns whether there was a turn to stop."""
        with suppress(ConversationClosed):
            return bool(self.head().state.turn) and self.write(interrupt)
        return False

    def delete(self) -> None:
        """It works on an ended or damaged conversation too."""

        def delete(draft: Draft) -> None:
            if not draft.state.seq:
                self.begin(draft)
            if not draft.state.deleted:
                draft.record(ConversationDeleted(**draft.stamp()))

        self.journal.write(self, delete)

    def _opening(self, decide: Callable[[Draft], T]) -> Callable[[Draft], T]:
        def opening(draft: Draft) -> T:
            decisions.require_open(draft)
            self.begin(draft)
            return decide(draft)

        return opening


def split_id(id: str) -> tuple[str, int | None]:
    """A conversation id as a name and, if it gives one, a generation."""
    id = clean_name(id, "the conversation id")
    match = _WITH_GENERATION.fullmatch(id)
    return (match[1], int(match[2])) if match else (id, None)


def conversation_id(store: Store, name: str, generation: int) -> str:
    newest = store.find_name(name)
    return f"{name}~{generation}" if newest and newest[0] > generation else name


def _check_owner(head: Head, user: str | None) -> None:
    if user is not None and user != head.started.user:
        raise NotOwner(f"conversation {head.lineage.label} does not belong to {user!r}")
