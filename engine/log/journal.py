"""The way into the log: cached heads, and writes that share their commits.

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

from turnlog.engine.errors import Conflict, StoreError
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.store import Store
from turnlog.engine.processes import ForkSafe
from turnlog.engine.wakeup import Loop

if TYPE_CHECKING:
    import anyio

T = TypeVar("T")

_CACHED_HEADS = 512
_CACHED_BYTES = 48 * 2**20
_USES_BETWEEN_WEIGHINGS = 8
_MOST_WRITES_PER_COMMIT = 256
_RETRY_SECONDS = 60
_WORKER_IDLE_SECONDS = 5
_WEIGHT = attrgetter("lineage.bytes_seen")


def now() -> int:
    return time.time_ns() // 1_000_000


class Writer(Protocol):
    def draft(self, fresh: bool) -> Draft:
        """A draft on the cached head or, if `fresh`, on the store's."""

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
        """Events are checked against the store when they commit, so the cached head will do.

        A refusal, or a decision to write nothing, has no such check and needs a fresh head.
        """
        draft = self.writer.draft(fresh)
        try:
            self.result = self.decide(draft)
            if fresh or draft.batch.rows:
                return draft
        except Exception:
            if fresh or self.writer.draft(True).base.hash == draft.base.hash:
                raise
        return self.attempt(True)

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
        self._heads: OrderedDict[str, Head] = OrderedDict()
        self._heads_lock = threading.Lock()
        self._uses = 0
        self._peeked: Head | None = None
        self._waiting: deque[_Write[Any]] = deque()
        self._commit_lock = threading.Lock()
        self._work = threading.Condition(threading.Lock())
        self._worker: threading.Thread | None = None

    after_fork_in_child = _start_afresh

    def head(self, stream: str, fresh: bool = True) -> Head:
        """With `fresh`, it shows every write acknowledged so far, in any process."""
        cached = self._heads.get(stream)
        if cached is None:
            return self._publish(Head.load(self.store, stream))
        return self._publish(cached.refreshed()) if fresh else cached

    def peek(self, stream: str) -> Head:
        """A fresh head that does not push a live conversation out of the cache."""
        cached = self._heads.get(stream) or self._peeked
        if cached and cached.lineage.stream == stream:
            head = cached.refreshed()
        else:
            head = Head.load(self.store, stream)
        self._peeked = head  # a view asks for one conversation many times in a row
        return head

    def forget(self) -> None:
        with self._heads_lock:
            self._heads.clear()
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

    def _publish(self, head: Head) -> Head:
        stream, heads = head.lineage.stream, self._heads
        with self._heads_lock:
            cached = heads.get(stream)
            # A head that was loaded anew may be the earlier one, if the store has gone back.
            is_new = cached is None or cached.lineage is not head.lineage
            if cached is None or is_new or cached.state.seq < head.state.seq:
                cached = heads[stream] = head
            heads.move_to_end(stream)
            self._uses += 1
            if is_new or self._uses % _USES_BETWEEN_WEIGHINGS == 0:
                self._trim()
        return cached

    def _trim(self) -> None:
        heads = self._heads
        if len(heads) > _CACHED_HEADS:
            heads.popitem(last=False)
        excess = sum(map(_WEIGHT, heads.values())) - _CACHED_BYTES
        while excess > 0 and heads:
            heaviest = max(heads.values(), key=_WEIGHT)
            excess -= _WEIGHT(heads.pop(heaviest.lineage.stream))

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
                cached = self._heads.get(draft.batch.stream) if draft else None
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
                write.error = Conflict(f"conversation {draft.lineage.label} is too busy; try again")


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
