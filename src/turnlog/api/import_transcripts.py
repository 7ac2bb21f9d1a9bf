"""Writing transcripts to the log: only what is new, and many conversations to a commit.

Whatever has been committed is a beginning of what the file holds, so an import that was killed is
finished by running it again.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from turnlog.adapters.formats.recognize import Placed
from turnlog.adapters.formats.spool import Shelf
from turnlog.adapters.formats.transcript import Findings, Listed, Transcript, Tree
from turnlog.api.import_branches import Recorded, record_tree
from turnlog.api.import_matching import Found, Matcher
from turnlog.api.import_result import Imported
from turnlog.engine import decisions
from turnlog.engine.errors import DamagedEvent, InvalidInput
from turnlog.engine.events import ConversationRenamed
from turnlog.engine.handle import Given, Handle
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.journal import Journal, now
from turnlog.engine.log.lineage import Lineage
from turnlog.engine.log.state import State
from turnlog.engine.log.store import Batch
from turnlog.projections.views import Progress

EVENTS_PER_COMMIT = 5_000
BYTES_PER_COMMIT = 8 * 2**20


@dataclass(slots=True)
class _Write:
    """A batch, and what to count once it has landed. A long conversation takes several."""

    place: str
    batch: Batch
    is_first: bool = True
    messages: int = 0
    branched: int = 0
    landed: bool = False


class Importer:
    def __init__(
        self,
        journal: Journal,
        user: str | None,
        result: Imported,
        findings: Findings,
        progress: Progress,
    ) -> None:
        self._journal, self._user, self._progress = journal, user, progress
        self._result, self._findings = result, findings
        self._matcher = Matcher(journal)
        self._waiting: list[_Write] = []
        self._events = self._bytes = 0

    def run(self, transcripts: Iterable[Placed]) -> None:
        # Sessions are listed in the log's order, and an account's export is in any order but that.
        shelf: Shelf[Placed] = Shelf()
        by_time: list[tuple[int, int]] = []
        for place, transcript in transcripts:
            self._findings.formats.add(transcript.source)
            transcript.user = self._user or transcript.user
            if isinstance(transcript, Tree):
                by_time.append((_last_activity(transcript), shelf.put((place, transcript))))
            else:
                self._import(place, transcript)
        for done, (_, ticket) in enumerate(sorted(by_time), 1):
            self._import(*shelf.get(ticket))
            self._progress(done, len(by_time))
        self._commit()

    def _import(self, place: str, transcript: Listed | Tree) -> None:
        try:
            if isinstance(transcript, Tree):
                found = self._matcher.tree(transcript, self._commit)
            else:
                found = self._matcher.listed(transcript)
            if found.head and found.head.state.deleted:
                self._result.deleted += 1
            elif isinstance(transcript, Tree):
                self._import_tree(place, transcript, found)
            else:
                self._import_list(place, transcript, found)
        except (InvalidInput, DamagedEvent) as error:
            self._findings.add(place, InvalidInput(error))

    def _import_tree(self, place: str, tree: Tree, found: Found) -> None:
        recorded = Recorded.of(found.head, tree) if found.head else Recorded()
        if recorded.is_newer_than(tree):
            self._result.unchanged += 1
            return
        draft = self._begin(tree, found)
        write = _Write(place, draft.batch)
        write.messages, write.branched = record_tree(draft, tree, recorded)
        if draft.batch.rows:
            _require_open(draft)
            self._queue(write)
        else:
            self._result.unchanged += 1

    def _import_list(self, place: str, listed: Listed, found: Found) -> None:
        total = len(listed.messages)
        if found.head and found.held == total:
            self._result.unchanged += 1
            return
        draft = self._begin(listed, found)
        _require_open(draft)
        write, size = _Write(place, draft.batch), 0
        for done, message in enumerate(islice(listed.messages, found.held, None), found.held):
            if write.messages >= EVENTS_PER_COMMIT or size >= BYTES_PER_COMMIT:
                self._queue(write)
                self._commit()
                if not write.landed:
                    return
                self._progress(done, total)
                draft = Draft(draft.committed(), draft.now)
                write, size = _Write(place, draft.batch, is_first=False), 0
            draft.now = decisions.add_message(draft, message).at  # for a next one with no time
            write.messages += 1
            size += len(draft.batch.rows[-1][2])
        self._queue(write)

    def _begin(self, transcript: Transcript, found: Found) -> Draft:
        if found.head:
            draft = Draft(found.head, now())
        else:
            lineage = Lineage(self._journal.store, os.urandom(8).hex(), None)
            draft = Draft(Head(lineage, State()), transcript.created or now())
            handle = Handle(self._journal, found.name, 1, None, transcript.user)
            handle.source = transcript.source
            handle.begin(draft, Given(None, transcript.system, transcript.metadata))
        # A title that it has had before would undo a rename.
        title = transcript.title
        if title and all(old.title != title for old in draft.newest(ConversationRenamed)):
            draft.record(ConversationRenamed(**draft.stamp(), title=title))
        return draft

    def _queue(self, write: _Write) -> None:
        self._waiting.append(write)
        self._events += len(write.batch.rows)
        self._bytes += sum(len(data) for _, _, data in write.batch.rows)
        if self._events >= EVENTS_PER_COMMIT or self._bytes >= BYTES_PER_COMMIT:
            self._commit()

    def _commit(self) -> None:
        writes, result = self._waiting, self._result
        self._waiting, self._events, self._bytes = [], 0, 0
        landed = self._journal.store.append([write.batch for write in writes]) if writes else []
        for write, has_landed in zip(writes, landed, strict=True):
            write.landed = has_landed
            if not write.landed:
                problem = "someone else wrote to its conversation meanwhile; import it again"
                self._findings.add(write.place, InvalidInput(problem))
                continue
            result.new += bool(write.batch.name)
            result.extended += write.is_first and not write.batch.name
            result.messages += write.messages
            result.branched += write.branched


def _require_open(head: Head) -> None:
    if head.state.ended:
        raise InvalidInput(f"conversation {head.lineage.label} was ended, and takes nothing new")


def _last_activity(tree: Tree) -> int:
    return max((node.message.extra.get("at", 0) for node in tree.nodes), default=tree.created or 0)
