"""Running a purge. The reading is done beforehand, so that writers wait only for the erasing."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from turnlog.engine.decide.reference import conversation_id
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.store import Erasure, Store
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.progress import Progress
from turnlog.engine.purge.choice import Choice, Target
from turnlog.engine.purge.erasure import (
    ErasedText,
    StandIns,
    erasure_of,
    is_named_by_digest,
    is_touched,
)
from turnlog.engine.purge.trail import Trail

_STREAMS_PREPARED = 100
_SECONDS_A_COMMIT = 0.1


@dataclass(frozen=True, slots=True)
class Purged:
    """What a purge erased or, in a `dry_run`, would erase.

    `conversations` were purged, and `forks` showed some of their text. Of those in `kept`, a newer
    fork keeps the part that it shares. `resumed` says that an earlier purge was finished too.

    Of the conversations that go on, those in `new_ids` had the text in their id, those in
    `new_users` now belong to that stand-in, and those in `lost_prompts` have no system prompt.
    """

    conversations: list[str]
    forks: list[str]
    events: int
    kept: list[str] = field(default_factory=list)
    dry_run: bool = False
    resumed: bool = False
    new_ids: list[str] = field(default_factory=list)
    new_users: dict[str, str] = field(default_factory=dict)
    lost_prompts: list[str] = field(default_factory=list)


class Purge:
    """`warrants` are the stream and seq of each `events.purged` that it has recorded."""

    def __init__(self, choice: Choice) -> None:
        self._choice, self._store = choice, choice.store
        self._trails: dict[str, dict[str, Trail]] = {}  # by chosen stream: its own and its forks'
        self._ids: dict[str, str] = {}
        self._chosen: dict[str, Target] = {}
        self._erased: dict[str, set[int] | range] = {}
        self._stand_ins = StandIns(choice.forbids)
        self._renamed: set[str] = set()
        self._new_users: dict[str, str] = {}
        self._lost_prompts: set[str] = set()
        self.erased_text = ErasedText()
        self.warrants: set[tuple[str, int]] = set()

    def run(self, dry_run: bool, progress: Progress | None) -> Purged:
        choice = self._choice
        choice.catch_up(progress)
        while choice.pending:
            prepared = list(islice(choice.pending, _STREAMS_PREPARED))
            for stream in prepared:
                family = self._follow(stream)
                if dry_run:
                    for conversation, trail in family:
                        self._note_effects(conversation, trail)
                    self._finish(stream, family)
            if not dry_run:
                choice.catch_up()
                self._store.erase(self._erasures(prepared))
            if progress:
                progress(len(self._chosen), len(self._chosen) + len(choice.pending))
        return self._result(dry_run)

    def _erasures(self, prepared: list[str]) -> Iterator[Erasure]:
        """This runs while the store holds other writers off, and so does only a little."""
        deadline = time.monotonic() + _SECONDS_A_COMMIT
        self._choice.catch_up()
        written: set[str] = set()
        for stream in prepared:
            if written and time.monotonic() > deadline:
                return
            # What this commit has changed cannot be read until it is done.
            if not written.isdisjoint([stream, *self._store.forks_of(stream)]):
                continue
            family = self._follow(stream)
            for conversation, trail in family:
                self._note_effects(conversation, trail)
                erasure = erasure_of(conversation, trail, self._stand_ins, self.erased_text)
                if erasure.batch.name:
                    self._ids[conversation.stream] = conversation_id(
                        self._store, *erasure.batch.name
                    )
                written.add(conversation.stream)
                self.warrants.add((conversation.stream, erasure.batch.rows[-1][0]))
                yield erasure
            self._finish(stream, family)

    def _note_effects(self, conversation: ConversationAt, trail: Trail) -> None:
        """What changes for a conversation that goes on, beside its text."""
        stream, state = conversation.stream, conversation.state
        if trail.target.whole or trail.target.deletes or state.deleted:
            return
        with suppress(DamagedEvent):
            started = conversation.started
            if self._choice.forbids(started.name) or is_named_by_digest(conversation):
                self._renamed.add(stream)
            if (user := self._stand_ins.user(started.user)) and user != started.user:
                self._new_users[stream] = user
            if conversation.prompt and trail.has(state.prompt):
                self._lost_prompts.add(stream)

    def _follow(self, stream: str) -> list[tuple[ConversationAt, Trail]]:
        """Bring the trails of a chosen stream and its forks up to date. Returns those with work."""
        chosen = ConversationAt.load(self._store, stream)
        target = self._choice.target(chosen)
        trails = self._trails.get(stream)
        if trails is None or trails[stream].target != target:
            trails = self._trails[stream] = {stream: Trail(chosen, target, {})}
        forks = [ConversationAt.load(self._store, fork) for fork in self._store.forks_of(stream)]
        family = []
        for conversation in (
            chosen,
            *sorted(forks, key=lambda fork: fork.lineage.inherited_through),
        ):
            if conversation.stream not in trails:
                trails[conversation.stream] = Trail(conversation, Target(), trails)
            trail = trails[conversation.stream]
            trail.follow(conversation)
            if is_touched(conversation, trail):
                self._ids.setdefault(conversation.stream, self._id_of(conversation))
                family.append((conversation, trail))
        return family

    def _finish(self, stream: str, family: list[tuple[ConversationAt, Trail]]) -> None:
        for conversation, trail in family:
            own = conversation.stream
            so_far = self._erased.setdefault(own, set())
            if trail.target.whole:
                self._erased[own] = range(
                    conversation.lineage.inherited_through, conversation.state.seq
                )
            elif isinstance(so_far, set):
                so_far.update(trail.to_erase)
            if own == stream:
                self._chosen[stream] = trail.target
        del self._choice.pending[stream], self._trails[stream]
        # Their trails were followed through events that have changed since.
        for conversation, _ in family:
            self._trails.pop(conversation.stream, None)

    def _id_of(self, conversation: ConversationAt) -> str:
        with suppress(DamagedEvent):
            if conversation.started.name:
                return conversation_id(
                    self._store, conversation.started.name, conversation.started.generation
                )
        return conversation.label

    def _result(self, dry_run: bool) -> Purged:
        ids = self._ids
        return Purged(
            conversations=[ids[stream] for stream in self._chosen],
            forks=[ids[stream] for stream in self._erased if stream not in self._chosen],
            events=sum(map(len, self._erased.values())),
            kept=[ids[stream] for stream, target in self._chosen.items() if target.deletes],
            dry_run=dry_run,
            new_ids=sorted(ids[stream] for stream in self._renamed),
            new_users={ids[stream]: user for stream, user in self._new_users.items()},
            lost_prompts=sorted(ids[stream] for stream in self._lost_prompts),
        )


def names_left_by_purges(store: Store) -> Choice:
    """The ids that could confirm a guess at what an unscrubbed purge erased.

    Only a purge in a store of format 1 leaves one, and the upgrade marks those as unscrubbed.
    """
    choice = Choice(store)
    for stream in dict(store.unscrubbed()):
        with suppress(DamagedEvent):
            conversation = ConversationAt.load(store, stream)
            if is_named_by_digest(conversation):
                choice.add(stream, conversation.state.started)
    return choice
