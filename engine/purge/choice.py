"""What a purge is to erase: conversations, a message, a user's, a text, or what is old."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from turnlog.engine.log import codec
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.lineage import Lineage, read_start
from turnlog.engine.log.store import LogRow, Store, Types, scan_pages
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent, NotFound
from turnlog.engine.model.progress import Progress


@dataclass(frozen=True, slots=True)
class Target:
    """One stream's share: the `whole` of it, or some of its own events.

    With `deletes`, the conversation is deleted although part of it stays.
    """

    whole: bool = False
    seqs: frozenset[int] = field(default_factory=frozenset)
    deletes: bool = False


WHOLE = Target(whole=True)


class Choice:
    """`pending` has the streams that are still to be erased, in order."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.pending: dict[str, Target] = {}

    def catch_up(self, progress: Progress | None = None) -> None:
        """Take in what has been written since the last call."""

    def target(self, conversation: ConversationAt) -> Target:
        """What to erase of a pending stream, as it stands now."""
        return self.pending[conversation.stream]

    def forbids(self, text: str) -> bool:
        """Whether an id or a setting that has this text must go too."""
        return False

    def add(self, stream: str, *seqs: int) -> None:
        so_far = self.pending.get(stream, Target())
        if not so_far.whole:
            self.pending[stream] = Target(seqs=so_far.seqs.union(seqs))


def conversations(store: Store, name: str, generation: int | None) -> Choice:
    """With no generation it is all of them, since the name itself must go."""
    choice, newest = Choice(store), store.find_name(name, generation)
    generations = [generation] if generation else range(1, newest[0] + 1 if newest else 1)
    for found in (store.find_name(name, n) for n in generations):
        if found:
            choice.pending[found[1]] = WHOLE
    return choice


def message(conversation: ConversationAt, seq: int) -> Choice:
    """A message, and those that it is an edit of."""
    choice, lineage = Choice(conversation.lineage.store), conversation.lineage
    while seq or not choice.pending:
        try:
            found = next(conversation.oldest(e.MessageAdded, seq - 1, seq), None)
        except DamagedEvent:
            choice.add(lineage.holder(seq), seq)
            break
        if found is None:
            raise NotFound(f"conversation {lineage.label} has no message {seq}")
        choice.add(lineage.holder(seq), seq)
        seq = found.replaces
    return choice


class ByScanning(Choice):
    """A choice that reads the whole log, once."""

    types: Types = ()

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._position = 0

    def catch_up(self, progress: Progress | None = None) -> None:
        through = self.store.position()
        found: dict[str, list[int]] = {}
        for rows in scan_pages(self.store, self._position, self.types, through):
            for row in rows:
                if seqs := self.look_at(row):
                    found.setdefault(row.stream, []).extend(seqs)
            if progress:
                progress(rows[-1].position, through)
        for stream, seqs in found.items():
            self.add(stream, *seqs)
        self._position = through

    def look_at(self, row: LogRow) -> Iterable[int]:
        """The seqs to erase in the row's stream."""
        raise NotImplementedError


class OfUser(ByScanning):
    """The streams that a user owns, and their messages, with the replies, in anyone else's."""

    def __init__(self, store: Store, user: str) -> None:
        super().__init__(store)
        self._user, self._as_json = user, orjson.dumps(user)

    def look_at(self, row: LogRow) -> Iterable[int]:
        if self._as_json not in row.data and row.type != e.ConversationStarted.type:
            return ()
        try:
            event = codec.decode(row.row, row.stream)
            is_start = isinstance(event, e.ConversationStarted | e.ConversationReidentified)
            owns = is_start and getattr(event, "user", None) == self._user
            is_member = isinstance(event, e.MessageAdded) and event.member == self._user
        except DamagedEvent:  # its bytes are all that there is to go by
            owns = row.type == e.ConversationStarted.type and self._names(b"user", row)
            is_member = self._names(b"member", row)
            if row.type == e.ConversationStarted.type and not owns:
                id = self.store.name_of(row.stream) or row.stream
                warnings.warn(f"conversation {id} is too damaged to tell whose it is", stacklevel=1)
        if owns:
            self.pending[row.stream] = WHOLE
        return [row.seq] if is_member else ()

    def _names(self, field: bytes, row: LogRow) -> bool:
        return b'"%b":%b' % (field, self._as_json) in row.data


class OlderThan(Choice):
    """The conversations whose newest message or, with none, whose start is before a time.

    What a newer fork shares of one stays until that fork is old too: it is the fork's history.
    """

    def __init__(self, store: Store, cutoff: int, progress: Progress | None) -> None:
        super().__init__(store)
        self._cutoff = cutoff
        streams = list(store.streams())
        for done, stream in enumerate(streams, 1):
            if self._is_old(stream):
                self.pending[stream] = WHOLE
            if progress:
                progress(done, len(streams))
        self._old = set(self.pending)

    def _is_old(self, stream: str) -> bool:
        """All messages are read, since the newest need not be the last: a caller can date one."""
        kinds = (e.MessageAdded.type, e.ConversationStarted.type, e.EventsPurged.type)
        has_messages = False
        for row in Lineage(self.store, stream, None).rows(types=kinds, backwards=True, page=2):
            with suppress(DamagedEvent):
                event = codec.decode(row, stream)
                if isinstance(event, e.EventsPurged):
                    if event.whole:
                        return False
                elif isinstance(event, e.MessageAdded) or not has_messages:
                    has_messages = True
                    if event.at >= self._cutoff:
                        return False
        return True

    def target(self, conversation: ConversationAt) -> Target:
        state, stream = conversation.state, conversation.stream
        is_answering = state.turn and state.turn_seen_at >= self._cutoff
        if is_answering or state.updated_at >= self._cutoff:  # it has just been written to
            return Target()
        shared = max(self._shared_with_newer_forks(stream), default=0)
        if not shared:
            return WHOLE
        rest = frozenset(range(shared + 1, state.seq + 1)) - {state.reidentified}
        return Target(seqs=rest, deletes=True)

    def _shared_with_newer_forks(self, stream: str) -> Iterable[int]:
        for fork in self.store.forks_of(stream):
            if fork not in self._old and not ConversationAt.load(self.store, fork).state.purged:
                with suppress(DamagedEvent):
                    yield dict(read_start(self.store, fork).ancestry)[stream]
