"""Finding the stored conversation, if any, that a transcript is another telling of.

A conversation with no id gets a random one, and a fingerprint: a digest of its messages. A longer
telling of it is then found under the digest of one of its own beginnings. A purge takes the
fingerprint, and that conversation is found by the first message that it has left.

No id or fingerprint alone is trusted: the owner and the origin must agree too and, where ids are
not unique, the messages.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import chain, count

from turnlog.adapters.files.formats import openai
from turnlog.adapters.files.formats.openai_lines import unerased
from turnlog.adapters.files.formats.transcript import Listed, Tree, spelled_out
from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.engine.decide.reference import split_id
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.journal import Journal
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.events import MessageAdded, PromptChanged
from turnlog.engine.model.parts import Content

_DIGITS = 12


@dataclass(frozen=True, slots=True)
class Place:
    """A stored conversation that has the first `held` of a list's messages, or a free place.

    `key` is an id or, if `is_fingerprint`, a fingerprint.
    """

    key: str
    conversation: ConversationAt | None = None
    held: int = 0
    is_fingerprint: bool = False

    def new_name(self) -> str:
        return f"import-{os.urandom(8).hex()}" if self.is_fingerprint else self.key


class Matcher:
    """Within one file, no two lists match the same conversation, so that copies are all kept."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._store = journal, journal.store
        self._was_empty = not journal.store.position()
        self._claimed: set[str] = set()
        self._copies_claimed: dict[str, int] = {}

    def tree(self, tree: Tree, commit: Callable[[], None]) -> Place:
        """`commit` is called if what this import has written so far must be read back."""
        first = tree.nodes[0].id if tree.nodes else ""
        id = _plain(tree.id or f"{tree.source}-{_digest(tree.created, first, _opening(tree))}")
        spare = f"{id}-{_digest(tree.source, tree.user)}"
        for name in chain([id], (_copy(spare, n) for n in count(1))):
            if name in self._claimed:
                commit()
            if not self._streams(name):
                purged = None if tree.id else self._purged_telling_of(tree)
                return self._claim(Place(name, purged, is_fingerprint=not tree.id))
            for conversation in map(self._journal.peek, self._streams(name)):
                if (conversation.started.source, conversation.started.user) == (
                    tree.source,
                    tree.user,
                ):
                    return self._claim(Place(name, conversation))
        raise AssertionError("there is always another name")

    def _purged_telling_of(self, tree: Tree) -> ConversationAt | None:
        for node in tree.nodes if self._purged else ():
            for conversation, first in self._purged_with(node.message.content):
                is_same = (conversation.started.source, conversation.started.user) == (
                    tree.source,
                    tree.user,
                )
                if is_same and (first.key or "").endswith(f" {node.id}"):
                    return conversation
        return None

    def listed(self, listed: Listed) -> Place:
        best, total = None, len(listed.messages)
        if listed.id and (best := self._under_own_id(listed, listed.id)) and best.held == total:
            return self._claim(best)
        name = ""
        for name in _names(listed, every_beginning=not self._was_empty):
            for found in self._stored_copies(listed, name):
                if best is None or found.held > best.held:
                    best = found
                if found.held == total:
                    return self._claim(found)
        for message in listed.messages if self._purged else ():
            for conversation, _ in self._purged_with(message.content):
                held = None if conversation.label in self._claimed else _held(conversation, listed)
                if held and (best is None or held > best.held):
                    best = Place(conversation.label, conversation, held)
        if best:
            return self._claim(best)
        if listed.id and self._is_free(_plain(listed.id)):
            return self._claim(Place(_plain(listed.id)))
        free = next(filter(self._is_free, self._copies(name)))
        return self._claim(Place(free, is_fingerprint=True))

    @cached_property
    def _purged(self) -> dict[int, list[tuple[str, int]]]:
        """The streams that lost their fingerprints, with their first remaining message's seq, by
        a hash of that message."""
        found = defaultdict(list)
        for stream in self._store.find_fingerprint(None):
            with suppress(DamagedEvent):
                for first in unerased(self._journal.peek(stream).oldest(MessageAdded)):
                    found[hash(spelled_out(first.content))].append((stream, first.seq))
                    break
        return found

    def _purged_with(self, content: Content) -> Iterator[tuple[ConversationAt, MessageAdded]]:
        for stream, seq in self._purged.get(hash(spelled_out(content)), ()):
            conversation = self._journal.peek(stream)
            yield conversation, conversation.event(seq, MessageAdded)

    def _under_own_id(self, listed: Listed, id: str) -> Place | None:
        name, generation = split_id(id)
        for stored in dict.fromkeys([(_plain(id), 1), (name, generation)]):
            conversation = None if _plain(id) in self._claimed else self._current(*stored)
            if conversation and (held := _held(conversation, listed)) is not None:
                return Place(_plain(id), conversation, held)
        return None

    def _stored_copies(self, listed: Listed, base: str) -> Iterator[Place]:
        for name in self._copies(base):
            if name in self._claimed:
                continue
            if not (streams := self._streams(name)):
                return
            for conversation in map(self._journal.peek, streams):
                if (held := _held(conversation, listed)) is not None:
                    yield Place(name, conversation, held)

    def _copies(self, base: str) -> Iterator[str]:
        """`base`, `base-2` and so on, from the first that is not claimed."""
        start = self._copies_claimed.get(base, 1)
        while _copy(base, start) in self._claimed:
            self._copies_claimed[base] = start = start + 1
        return (_copy(base, n) for n in count(start))

    def _is_free(self, name: str) -> bool:
        return name not in self._claimed and not self._streams(name)

    def _streams(self, key: str) -> list[str]:
        """Those that have it as a fingerprint or as an id, which format 1 made of it."""
        named = self._store.find_name(key, 1) or self._store.find_name(key)
        return [named[1]] if named else self._store.find_fingerprint(key)

    def _current(self, name: str, generation: int | None) -> ConversationAt | None:
        found = self._store.find_name(name, generation)
        return self._journal.peek(found[1]) if found else None

    def _claim(self, found: Place) -> Place:
        self._claimed.add(found.key)
        return found


def _held(conversation: ConversationAt, listed: Listed) -> int | None:
    """How many of the list's messages it has, or None if it is another conversation."""
    if conversation.started.user != listed.user or not _had_prompt(conversation, listed.system):
        return None
    held = _shared(conversation.oldest(MessageAdded), listed)
    if held is None:  # our own export has only the history, and not what was withdrawn or erased
        held = _shared(unerased(visible_messages(conversation)), listed)
        return held if held == len(listed.messages) else None
    # Until it has a tool call or a thought, a list of Anthropic's reads as one of OpenAI's.
    sources = {conversation.started.source, listed.source}
    may_extend = len(sources) == 1 or sources == {openai.NAME, anthropic.NAME}
    return held if may_extend or held == len(listed.messages) else None


def _had_prompt(conversation: ConversationAt, system: str) -> bool:
    return not system or any(
        p.erased or p.text == system for p in conversation.newest(PromptChanged)
    )


def _shared(stored: Iterable[MessageAdded], listed: Listed) -> int | None:
    shared = 0
    for old, new in zip(stored, listed.messages, strict=False):
        is_same = old.tokens == new.tokens if old.erased else old.content == new.content
        if old.role != new.role or not is_same:
            return None
        shared += 1
    return shared


def _names(listed: Listed, every_beginning: bool) -> Iterator[str]:
    """Fingerprints. The last is that of the whole list."""
    prefix = _plain(listed.id or "import")
    digest, last = sha256(repr((listed.user, listed.system)).encode()), len(listed.messages)
    for n, message in enumerate(listed.messages, 1):
        text = spelled_out(message.content)
        digest.update(f"{message.role} {len(text)} {text}".encode())
        if every_beginning and n < last:
            yield f"{prefix}-{digest.hexdigest()[:_DIGITS]}"
    yield f"{prefix}-{digest.hexdigest()[:_DIGITS]}"


def _opening(tree: Tree) -> str:
    return spelled_out(tree.nodes[0].message.content) if tree.nodes else tree.title


def _digest(*values: object) -> str:
    return sha256(repr(values).encode()).hexdigest()[:_DIGITS]


def _plain(id: str) -> str:
    """A new id cannot end in a generation."""
    name, generation = split_id(id)
    return f"{name}-{generation}" if generation else name


def _copy(base: str, n: int) -> str:
    return base if n == 1 else f"{base}-{n}"
