"""Writing transcripts to the log, and of each only what is new.

Whatever has been committed is a beginning of what the file holds, so an import that was killed is
finished by running it again.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import islice

from turnlog.adapters.files.formats.recognize import Placed
from turnlog.adapters.files.formats.transcript import Findings, Listed, Transcript, Tree
from turnlog.adapters.files.importing.branches import Recorded, record_tree
from turnlog.adapters.files.importing.commits import Commits, Writing
from turnlog.adapters.files.importing.matching import Matcher, Place
from turnlog.adapters.files.importing.result import Imported
from turnlog.engine.decide import commands, exchange
from turnlog.engine.decide.settings import PendingSettings, set_prompt
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.journal import Journal, now
from turnlog.engine.log.lineage import Lineage
from turnlog.engine.model.errors import Conflict, DamagedEvent, InvalidInput
from turnlog.engine.model.events import ConversationRenamed, ConversationStarted
from turnlog.engine.model.progress import Progress
from turnlog.engine.model.state import State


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
        self._commits = Commits(journal.store, result, findings)

    def run(self, transcripts: Iterable[Placed]) -> None:
        for place, transcript in transcripts:
            self._findings.formats.add(transcript.source)
            transcript.user = self._user or transcript.user
            self._import(place, transcript)
        self._commits.commit()

    def _import(self, place: str, transcript: Listed | Tree) -> None:
        try:
            if isinstance(transcript, Tree):
                found = self._matcher.tree(transcript, self._commits.commit)
            else:
                found = self._matcher.listed(transcript)
            if found.conversation and found.conversation.state.deleted:
                self._result.deleted += 1
            elif isinstance(transcript, Tree):
                self._result.unchanged += not self._write_tree(place, transcript, found)
            else:
                self._result.unchanged += not self._write_list(place, transcript, found)
        except (InvalidInput, DamagedEvent) as error:
            self._findings.add(place, InvalidInput(error))
        except Conflict:
            pass  # the commit has reported it

    def _write_tree(self, place: str, tree: Tree, found: Place) -> bool:
        recorded = Recorded.of(found.conversation, tree) if found.conversation else Recorded()
        if recorded.is_newer_than(tree):
            return False
        writing = Writing(self._commits, place, self._begin(tree, found))
        record_tree(writing, tree, recorded)
        return writing.finish()

    def _write_list(self, place: str, listed: Listed, found: Place) -> bool:
        total = len(listed.messages)
        if found.conversation and found.held == total:
            return False
        writing = Writing(self._commits, place, self._begin(listed, found))
        for done, message in enumerate(islice(listed.messages, found.held, None), found.held + 1):
            set_prompt(writing.draft, listed.prompts.get(done - 1))
            added = exchange.add(writing.draft, message)
            writing.draft.now = added.at  # for a next message that has no time
            writing.messages += 1
            if writing.commit_if_long():
                self._progress(done, total)
        set_prompt(writing.draft, listed.prompts.get(total))
        return writing.finish()

    def _begin(self, transcript: Transcript, found: Place) -> Draft:
        if found.conversation:
            if found.conversation.damage:
                raise found.conversation.damage
            draft = Draft(found.conversation, now())
        else:
            lineage = Lineage(self._journal.store, os.urandom(8).hex(), None)
            draft = Draft(ConversationAt(lineage, State()), transcript.created or now())
            fields = {"fingerprint": found.key} if found.is_fingerprint else {}
            identity = {"name": found.new_name(), "user": transcript.user}
            draft.record(
                ConversationStarted.model_validate(
                    {**draft.stamp(), **identity, "source": transcript.source, **fields}
                )
            )
            PendingSettings(None, transcript.system, transcript.metadata).record(draft)
        # A title that it has had before would undo a rename.
        title = transcript.title
        if title and all(old.title != title for old in draft.newest(ConversationRenamed)):
            commands.rename(draft, title)
        return draft
