"""An import's commits: many small conversations share one, and a long one takes several."""

from __future__ import annotations

from dataclasses import dataclass

from turnlog.adapters.files.formats.transcript import Findings
from turnlog.adapters.files.importing.result import Imported
from turnlog.engine.decide import exchange
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.store import RowBatch, Store
from turnlog.engine.model.errors import Conflict, InvalidInput

EVENTS_PER_COMMIT = 5_000
BYTES_PER_COMMIT = 8 * 2**20


@dataclass(slots=True)
class _Write:
    """A batch, and what to count once it has landed."""

    place: str
    batch: RowBatch
    is_first: bool
    messages: int
    branched: int
    landed: bool = False


class Commits:
    def __init__(self, store: Store, result: Imported, findings: Findings) -> None:
        self._store, self._result, self._findings = store, result, findings
        self._waiting: list[_Write] = []
        self._events = self._bytes = 0

    def queue(self, write: _Write) -> None:
        self._waiting.append(write)
        self._events += len(write.batch.rows)
        self._bytes += sum(len(data) for _, _, data in write.batch.rows)
        if self._events >= EVENTS_PER_COMMIT or self._bytes >= BYTES_PER_COMMIT:
            self.commit()

    def commit(self) -> None:
        writes, result = self._waiting, self._result
        self._waiting, self._events, self._bytes = [], 0, 0
        landed = self._store.append([write.batch for write in writes]) if writes else []
        for write, has_landed in zip(writes, landed, strict=True):
            write.landed = has_landed
            if has_landed:
                result.new += bool(write.batch.name)
                result.extended += write.is_first and not write.batch.name
                result.messages += write.messages
                result.branched += write.branched
            else:
                problem = "someone else wrote to its conversation meanwhile; import it again"
                self._findings.add(write.place, InvalidInput(problem))


class Writing:
    """One conversation on its way in. Record on `draft`, and count `messages` and `branched`."""

    def __init__(self, commits: Commits, place: str, draft: Draft) -> None:
        self._commits, self._place, self.draft = commits, place, draft
        self.messages = self.branched = 0
        self._is_first = True
        self._events = self._bytes = 0

    def commit_if_long(self) -> bool:
        """Call it only where the conversation makes sense as it stands, since we may be killed.

        Raises `Conflict`, which is already among the findings.
        """
        rows = self.draft.batch.rows
        self._bytes += sum(len(data) for _, _, data in rows[self._events :])
        self._events = len(rows)
        if self._events < EVENTS_PER_COMMIT and self._bytes < BYTES_PER_COMMIT:
            return False
        write = self._queue()
        self._commits.commit()
        if not write.landed:
            raise Conflict(self._place)
        self.draft = Draft(self.draft.committed(), self.draft.now)
        self.messages = self.branched = self._events = self._bytes = 0
        return True

    def finish(self) -> bool:
        """Returns whether there was anything to write."""
        if self.draft.batch.rows:
            exchange.conclude(self.draft)
            self._queue()
        return not self._is_first

    def _queue(self) -> _Write:
        if self.draft.base.state.ended:
            label = self.draft.label
            raise InvalidInput(f"conversation {label} was ended, and takes nothing new")
        write = _Write(self._place, self.draft.batch, self._is_first, self.messages, self.branched)
        self._is_first = False
        self._commits.queue(write)
        return write
