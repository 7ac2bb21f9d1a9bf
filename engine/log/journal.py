"""The way into the log: cached conversations, and writes that share their commits.

A write is a decision: a function that records events on a draft. It commits only if the
conversation is still where the draft began; if not, it is decided again. Whichever thread holds
the commit lock commits every write that is waiting, so many conversations share one sync.
"""

from __future__ import annotations

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from turnlog.engine.concurrency.forking import ForkSafe
from turnlog.engine.concurrency.wakeup import Loop
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.store import Store
from turnlog.engine.model.errors import Conflict, StoreError

if TYPE_CHECKING:
    import anyio

T = TypeVar("T")

_CACHED_CONVERSATIONS = 512
_CACHED_BYTES = 48 * 2**20
_USES_BETWEEN_WEIGHINGS = 8
_MOST_WRITES_PER_COMMIT = 256
_RETRY_SECONDS = 60
_WORKER_IDLE_SECONDS = 5
_WEIGHT = attrgetter("lineage.bytes_seen")


def now() -> int:
    return time.time_ns() // 1_000_000


class Postponed:
    """What a decision returns if something slow must be done first. Its draft is dropped."""

    __slots__ = ()


class Writer(Protocol):
    def draft(self, fresh: bool) -> Draft:
        """A draft on the conversation as it is cached or, if `fresh`, as it is stored."""

    def committed(self, draft: Draft) -> None: ...


class _Write(Generic[T]):
    result: T
    draft: Draft | None = None
    error: BaseException | None = None
    waiter: tuple[Loop, anyio.Event] | None = None
    give_up_at: float | None = None
    done = False

    def __init__(self, writer: Writer, decide: Callable[[Draft], T]) -> None:
        self.writer, self.decide = writer, decide

    def attempt(self, fresh: bool) -> Draft:
        """Events are checked against the store when they commit, so the cache will do.

        A decision that writes nothing has no such check, and stands only if the cache is current.
        """
        draft = self.writer.draft(fresh)
        try:
            self.result = self.decide(draft)
        except Exception:
            if fresh or self._is_current(draft):
                raise
            return self.attempt(True)
        if isinstance(self.result, Postponed):
            draft.batch.rows.clear()
        return draft if draft.batch.rows or fresh or self._is_current(draft) else self.attempt(True)

    def _is_current(self, draft: Draft) -> bool:
        return self.writer.draft(True).base.hash == draft.base.hash

    def outcome(self) -> T:
        if self.error:
            raise self.error
        return self.result


class Journal(ForkSafe):
    """`running_turns` has the stream and seq of each turn that this process is running."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._closed = False
        self._start_afresh()
        self.follow_forks()

    def _start_afresh(self) -> None:
        self.running_turns: set[tuple[str, int]] = set()
        self._conversations: OrderedDict[str, ConversationAt] = OrderedDict()
        self._cache_lock = threading.Lock()
        self._uses = 0
        self._peeked: ConversationAt | None = None
        self._waiting: deque[_Write[Any]] = deque()
        self._commit_lock = threading.Lock()
        self._work = threading.Condition(threading.Lock())
        self._worker: threading.Thread | None = None

    after_fork_in_child = _start_afresh

    def current(self, stream: str, fresh: bool = True) -> ConversationAt:
        """With `fresh`, it shows every write acknowledged so far, in any process."""
        cached = self._conversations.get(stream)
        if cached is None:
            return self._publish(ConversationAt.load(self.store, stream))
        return self._publish(cached.refreshed()) if fresh else cached

    def peek(self, stream: str) -> ConversationAt:
        """`current`, without pushing a live conversation out of the cache."""
        cached = self._conversations.get(stream) or self._peeked
        if cached and cached.lineage.stream == stream:
            conversation = cached.refreshed()
        else:
            conversation = ConversationAt.load(self.store, stream)
        self._peeked = conversation  # a view asks for one conversation many times in a row
        return conversation

    def forget(self) -> None:
        with self._cache_lock:
            self._conversations.clear()
            self._peeked = None

    def write(self, writer: Writer, decide: Callable[[Draft], T]) -> T:
        """Returns what `decide` returned, once its events are durable."""
        write = _Write(writer, decide)
        write.draft = write.attempt(False)  # here, so that a slow decision holds nobody up
        if not write.draft.batch.rows:
            return write.result
        self._waiting.append(write)
        try:
            while not write.done:
                with self._commit_lock:
                    if not write.done:
                        self._commit_waiting()
        except BaseException:
            write.done = True
            raise
        return write.outcome()

    async def awrite(self, writer: Writer, decide: Callable[[Draft], T]) -> T:
        """`write` for an event loop. `decide` runs on the committing thread, so must be quick."""
        write, loop = _Write(writer, decide), Loop()
        write.waiter = (loop, done := loop.new_event())
        with self._work:
            self._waiting.append(write)
            if self._worker is None:
                self._worker = threading.Thread(target=self._serve, name="turnlog", daemon=True)
                self._worker.start()
            self._work.notify()
        await done.wait()
        return write.outcome()

    def close(self) -> None:
        with self._work:
            self._closed, worker = True, self._worker
            self._work.notify()
        if worker:
            worker.join()
        with self._commit_lock:
            self.store.close()
        self.forget()

    def _publish(self, conversation: ConversationAt) -> ConversationAt:
        stream, conversations = conversation.stream, self._conversations
        with self._cache_lock:
            cached = conversations.get(stream)
            # One that was just loaded wins even at a lower seq, since the store may have gone back.
            is_new = cached is None or cached.lineage is not conversation.lineage
            if cached is None or is_new or cached.state.seq < conversation.state.seq:
                cached = conversations[stream] = conversation
            conversations.move_to_end(stream)
            self._uses += 1
            if is_new or self._uses % _USES_BETWEEN_WEIGHINGS == 0:
                self._trim()
        return cached

    def _trim(self) -> None:
        conversations = self._conversations
        if len(conversations) > _CACHED_CONVERSATIONS:
            conversations.popitem(last=False)
        excess = sum(map(_WEIGHT, conversations.values())) - _CACHED_BYTES
        while excess > 0 and conversations:
            heaviest = max(conversations.values(), key=_WEIGHT)
            excess -= _WEIGHT(conversations.pop(heaviest.lineage.stream))

    def _serve(self) -> None:
        while True:
            with self._commit_lock:
                self._commit_waiting()
            with self._work:
                if not (self._waiting or self._closed):
                    self._work.wait(_WORKER_IDLE_SECONDS)
                if not self._waiting:
                    self._worker = None
                    return

    def _commit_waiting(self) -> None:
        waiting = self._waiting
        writes = [waiting.popleft() for _ in range(min(len(waiting), _MOST_WRITES_PER_COMMIT))]
        try:
            self._commit(self._decide(writes))
        finally:
            waiting.extendleft(write for write in reversed(writes) if not write.done)
            _wake([write.waiter for write in writes if write.done and write.waiter])

    def _decide(self, writes: list[_Write[Any]]) -> list[tuple[_Write[Any], Draft]]:
        """A current draft for the first write to each stream. The others wait a round."""
        ready: dict[str, tuple[_Write[Any], Draft]] = {}
        busy: set[int] = set()
        for write in writes:
            draft, write.draft = write.draft, None
            if write.done or id(write.writer) in busy:
                continue
            try:
                cached = self._conversations.get(draft.batch.stream) if draft else None
                if draft is None or (cached and cached.hash != draft.base.hash):
                    draft = write.attempt(fresh=write.give_up_at is not None)
            except Exception as error:
                write.error, write.done = error, True
                continue
            busy.add(id(write.writer))
            if draft.batch.rows:
                ready.setdefault(draft.batch.stream, (write, draft))
            else:
                write.done = True
        return list(ready.values())

    def _commit(self, ready: list[tuple[_Write[Any], Draft]]) -> None:
        if not ready:
            return
        try:
            landed = self.store.append([draft.batch for _, draft in ready])
        except BaseException as error:
            # Whether it landed may be unknown, so no write may quietly run a second time.
            for write, _ in ready:
                write.done = True
                write.error = error if isinstance(error, Exception) else _stopped()
            if not isinstance(error, Exception):
                raise
            return
        for (write, draft), has_landed in zip(ready, landed, strict=True):
            if has_landed:
                write.done = True
                self._publish(draft.committed())
                write.writer.committed(draft)
            elif write.give_up_at is None:
                write.give_up_at = time.monotonic() + _RETRY_SECONDS
            elif time.monotonic() > write.give_up_at:
                write.done = True
                write.error = Conflict(f"conversation {draft.label} is too busy; try again")


def _stopped() -> StoreError:
    return StoreError("the commit was interrupted; retry with the same idempotency key")


def _wake(waiters: list[tuple[Loop, anyio.Event]]) -> None:
    by_loop: dict[object, tuple[Loop, list[anyio.Event]]] = {}
    for loop, event in waiters:
        by_loop.setdefault(loop.native, (loop, []))[1].append(event)
    for loop, events in by_loop.values():
        loop.call_soon(partial(_set_all, events))


def _set_all(events: list[anyio.Event]) -> None:
    for event in events:
        event.set()
