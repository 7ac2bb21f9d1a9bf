"""An open store, and what can be done across its conversations."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack

from turnlog.api.conversation import Conversation
from turnlog.api.options import TurnOptions, with_options
from turnlog.api.twins import twin
from turnlog.api.wiring import Wiring, open_store
from turnlog.engine.errors import Conflict, InvalidInput
from turnlog.engine.handle import Given, Handle
from turnlog.engine.limits import (
    as_path,
    check_functions,
    check_kind,
    clean_name,
    clean_object,
    clean_text,
)
from turnlog.engine.policy import Policy, check_policy
from turnlog.engine.tokens import Counter, estimate
from turnlog.engine.turn.steps import Steps
from turnlog.projections.views import check_view

if TYPE_CHECKING:
    from datetime import timedelta

    from turnlog.api.operations import Upkeep
    from turnlog.api.replay import Replayed
    from turnlog.api.transfer import Imported
    from turnlog.engine.compaction import Summarizer
    from turnlog.engine.log.verify import Report
    from turnlog.engine.purge.run import Purged
    from turnlog.projections.context.cut import Strategy
    from turnlog.projections.context.recall import Ranker
    from turnlog.projections.search import Hits
    from turnlog.projections.sessions import Session
    from turnlog.projections.usage import UsageRow
    from turnlog.projections.views import Progress, View

_NO_STEPS = Steps()


def open(
    store: str | os.PathLike[str],
    *,
    policy: Policy | None = None,
    count_tokens: Counter = estimate,
    summarizer: Summarizer | None = None,
    strategy: Strategy | None = None,
    ranker: Ranker | None = None,
    summarize_ahead_after: float | None = 30,
    create: bool = True,
    **options: Unpack[TurnOptions],
) -> Log:
    """Open a SQLite file or a `postgresql://` URL. Raises `StoreError` if it is not our store.

    Once the log has been open for `summarize_ahead_after` seconds (None: never), summaries are
    written in the background, before a turn needs them.
    """
    steps = with_options(_NO_STEPS, options)
    check_policy(policy)
    check_kind(count_tokens, Callable, "count_tokens", "a function")
    check_functions(summarizer=summarizer, strategy=strategy)
    check_kind(summarize_ahead_after, int | float | None, "summarize_ahead_after", "a number")
    if ranker is not None and not hasattr(ranker, "rank"):
        raise InvalidInput(f"ranker must have a method rank, and {type(ranker).__name__} has none")
    parts = (count_tokens, summarizer, strategy, ranker, summarize_ahead_after)
    wiring = Wiring(open_store(store, create), policy, steps, *parts)
    if wiring.store.upgraded:
        from turnlog.api.purging import finish_upgrade

        finish_upgrade(wiring)
    return Log(wiring)


class Log:
    """Safe to share between threads and tasks. Use it in `with`, or call `close`."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring

    def __enter__(self) -> Log:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Log:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def close(self) -> None:
        self._wiring.close()

    @property
    def policy(self) -> Policy | None:
        """The policy given to `open`, which each conversation takes at its next write."""
        return self._wiring.policy

    @property
    def model(self) -> str | None:
        model = self._wiring.steps.model
        return model.name if model else None

    def conversation(
        self,
        id: str | None = None,
        *,
        user: str | None = None,
        system: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        policy: Policy | None = None,
    ) -> Conversation:
        """The open conversation with this id, or a new one. Nothing is stored until it is written
        to, and what is given here is recorded then. Raises `NotOwner`."""
        check_policy(policy)
        handle = Handle.open(self._wiring.journal, id, user)
        policy = policy or self._wiring.policy
        if not (policy is None and system is None and metadata is None):
            handle.given = Given(
                policy,
                None if system is None else clean_text(system, "the system prompt"),
                None if metadata is None else clean_object(metadata, "the metadata"),
            )
        return Conversation(self._wiring, handle)

    def create(
        self,
        id: str | None = None,
        *,
        user: str | None = None,
        system: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        policy: Policy | None = None,
    ) -> Conversation:
        """Store a new conversation now. Raises `Conflict` if one is open under this id."""
        chat = self.conversation(id, user=user, system=system, metadata=metadata, policy=policy)

        def must_be_new(draft: Any) -> None:
            if draft.base_seq:
                raise Conflict(f"there is already a conversation {id!r}")

        chat._handle.write(must_be_new)
        return chat

    def find(self, id: str, *, user: str | None = None, deleted: bool = False) -> Conversation:
        """A stored conversation, ended or not; with `deleted`, even that, to read its record.

        Raises `NotFound` and `NotOwner`.
        """
        handle = Handle.find(self._wiring.journal, id, user, deleted)
        handle.given = Given(self._wiring.policy) if self._wiring.policy else None
        return Conversation(self._wiring, handle, deleted)

    def sessions(
        self, limit: int | None = None, *, user: str | None = None, before: int | None = None
    ) -> list[Session]:
        """Newest first. For the next page, pass the last one's `position` as `before`."""
        from turnlog.projections.sessions import sessions

        return sessions(self._wiring.views, user, limit, before)

    def active(self, user: str | None = None) -> Conversation | None:
        """The open conversation that a user last activated, started or wrote in."""
        from turnlog.projections.sessions import active

        session = active(self._wiring.views, user)
        return self.find(session.id, user=user) if session else None

    def search(
        self, query: str, limit: int | None = 20, *, user: str | None = None, all: bool = False
    ) -> Hits:
        """Messages that have every word of the query, best first. The query is only text.

        With `all`, also what no history shows, marked `hidden`. Without, `left_out` counts that.
        """
        from turnlog.projections.search import search

        return search(self._wiring.views, query, user, None, limit, all)

    def usage(
        self, by: Sequence[str] = ("day", "model"), *, user: str | None = None
    ) -> list[UsageRow]:
        from turnlog.projections.usage import usage

        return usage(self._wiring.views, by, user)

    def query(self, view: View, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """Bring a view up to date, then run SQL that only reads, with `?` for each parameter."""
        return self._wiring.views.query(check_view(view), clean_text(sql, "the query"), parameters)

    def catch_up(self, view: View | None = None, progress: Progress | None = None) -> None:
        """Bring a view, or the built-in ones, up to date. Raises `ProjectionFailed`."""
        check_functions(progress=progress)
        for each in self._views(view):
            self._wiring.views.catch_up(each, progress)

    def follow(
        self, view: View, stop: threading.Event | None = None, interval: float = 0.1
    ) -> Iterator[int]:
        """Keep a view up with every process's writes, yielding each position that it reaches."""
        return self._wiring.views.follow(check_view(view), stop, interval)

    def rebuild(self, view: View | None = None, progress: Progress | None = None) -> None:
        """Drop a view, or every built-in view and snapshot, and make it again from the log."""
        check_functions(progress=progress)
        if view is None:
            self._wiring.rebuild_lookups(progress)
        for each in self._views(view):
            self._wiring.views.rebuild(each, progress)

    def _views(self, view: View | None) -> list[View]:
        return self._wiring.built_in_views() if view is None else [check_view(view)]

    def replay(
        self,
        id: str,
        policies: Mapping[str, Policy],
        *,
        questions: Sequence[tuple[str, Sequence[int]]] = (),
        cached_price: float = 0.1,
        use_model: bool = False,
        progress: Progress | None = None,
    ) -> list[Replayed]:
        """Run a conversation's messages under other policies, without touching it.

        Each of `questions` comes with the seqs of its evidence. No model writes the summaries
        unless `use_model` is set.
        """
        from turnlog.api.replay import replay

        check_functions(progress=progress)
        head = self.find(id)._head()
        return replay(self._wiring, head, policies, questions, cached_price, use_model, progress)

    def import_file(
        self,
        file: str | os.PathLike[str],
        *,
        user: str | None = None,
        progress: Progress | None = None,
    ) -> Imported:
        """Load another tool's file, or our own export. Importing it again adds nothing.

        A bad record is listed in the result, with its place, and the good ones load.
        """
        from turnlog.api.transfer import import_file

        check_functions(progress=progress)
        return import_file(self._wiring, as_path(file, "the file"), user, progress)

    def export(
        self,
        out: BinaryIO,
        id: str | None = None,
        *,
        user: str | None = None,
        format: str = "openai",
        progress: Progress | None = None,
    ) -> None:
        """Write one conversation, a user's, or all, as `openai` JSONL, `markdown` or `events`."""
        from turnlog.api.transfer import export

        check_functions(progress=progress)
        export(self._wiring, out, id, user, format, progress)

    def verify(self, head: str | None = None, progress: Progress | None = None) -> Report:
        """Check every chain and request and, given a `head` kept earlier, the log up to it."""
        from turnlog.engine.log.verify import verify

        check_kind(head, str | None, "the head", "a string")
        check_functions(progress=progress)
        return verify(self._wiring.store, head, progress)

    def upkeep(self) -> Upkeep:
        """End expired conversations, summarise idle ones, and finish any unfinished purge."""
        from turnlog.api.operations import upkeep

        return upkeep(self._wiring)

    def purge(
        self,
        id: str | None = None,
        *,
        message: int | None = None,
        user: str | None = None,
        matching: str | None = None,
        older_than: timedelta | str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Purged:
        """Erase for good a conversation, one `message` of it, all of a `user`'s, whatever holds a
        text, or the conversations `older_than` an age such as "90d". A `dry_run` only reports."""
        from turnlog.api.purging import choose, purge

        check_functions(progress=progress)
        chosen = choose(self._wiring, id, message, user, matching, older_than, progress)
        return purge(self._wiring, chosen, id, dry_run, progress)

    def revoke(self, subject: str) -> None:
        """Note, for every server on this store, that a subject's tokens so far are void."""
        self._wiring.store.revoke([(clean_name(subject, "the subject"), time.time_ns())])

    def revoked_at(self, subject: str) -> int:
        """When that was last done, in Unix nanoseconds, or 0."""
        found = self._wiring.store.revocations(clean_name(subject, "the subject"))
        return found[0][1] if found else 0

    def backup(self, target: str | os.PathLike[str], progress: Progress | None = None) -> None:
        """Copy the store as it stands, while others write, to a new file or `postgresql://` URL."""
        from turnlog.api.operations import copy_store

        check_functions(progress=progress)
        copy_store(self._wiring, as_path(target, "the target"), progress)

    aclose = twin(close)
    aconversation = twin(conversation)
    acreate = twin(create)
    afind = twin(find)
    asessions = twin(sessions)
    aactive = twin(active)
    asearch = twin(search)
    ausage = twin(usage)
    aquery = twin(query)
    acatch_up = twin(catch_up)
    arebuild = twin(rebuild)
    areplay = twin(replay)
    aimport_file = twin(import_file)
    aexport = twin(export)
    averify = twin(verify)
    aupkeep = twin(upkeep)
    apurge = twin(purge)
    arevoke = twin(revoke)
    arevoked_at = twin(revoked_at)
    abackup = twin(backup)
