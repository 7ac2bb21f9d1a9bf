"""An open store, and what can be done across its conversations."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack

from turnlog.adapters.providers.names import find_model
from turnlog.adapters.stores.opening import open_store
from turnlog.bootstrap import Wiring
from turnlog.conversation import Conversation
from turnlog.engine.concurrency.twins import twin
from turnlog.engine.decide import commands
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.decide.settings import PendingSettings
from turnlog.engine.log.lookups import rebuild_lookups
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import (
    as_path,
    check_functions,
    check_kind,
    clean_name,
    clean_text,
)
from turnlog.engine.model.policy import Policy, check_policy
from turnlog.engine.model.tokens import Counter, estimate
from turnlog.engine.turn.options import TurnOptions, with_options
from turnlog.engine.turn.steps import Steps
from turnlog.projections.views import check_view

if TYPE_CHECKING:
    from datetime import datetime, timedelta

    import httpx2

    from turnlog.adapters.files.importing.result import Imported
    from turnlog.adapters.recorder.recorder import Recorder
    from turnlog.engine.decide.compaction import SummaryFunction
    from turnlog.engine.model.progress import Progress
    from turnlog.engine.purge.run import Purged
    from turnlog.engine.turn.upkeep import Upkeep
    from turnlog.engine.verify import Report
    from turnlog.projections.context.cut import Strategy
    from turnlog.projections.context.recall import Ranker
    from turnlog.projections.replay import Replayed
    from turnlog.projections.search.query import Hits
    from turnlog.projections.sessions import Session
    from turnlog.projections.usage import UsageRow
    from turnlog.projections.views import View

_NO_STEPS = Steps()


def open(
    store: str | os.PathLike[str],
    *,
    policy: Policy | None = None,
    count_tokens: Counter = estimate,
    summarizer: SummaryFunction | None = None,
    strategy: Strategy | None = None,
    ranker: Ranker | None = None,
    embeddings: str | Callable[[list[str]], Any] | None = None,
    summarize_ahead_after: float | None = 30,
    create: bool = True,
    **options: Unpack[TurnOptions],
) -> Log:
    """Open a SQLite file or a `postgresql://` URL. Raises `StoreError` if it is not our store.

    Once the log has been open for `summarize_ahead_after` seconds (None: never), summaries are
    written in the background, before a turn needs them. With `embeddings`, recall goes by meaning
    too: give `PROVIDER:NAME`, `local:NAME`, or a function from texts to vectors.
    """
    steps = with_options(_NO_STEPS, options, find_model)
    check_policy(policy)
    check_kind(count_tokens, Callable, "count_tokens", "a function")
    check_functions(summarizer=summarizer, strategy=strategy)
    check_kind(summarize_ahead_after, int | float | None, "summarize_ahead_after", "a number")
    if ranker is not None and not hasattr(ranker, "rank"):
        raise InvalidInput(f"ranker must have a method rank, and {type(ranker).__name__} has none")
    check_kind(embeddings, str | Callable | None, "embeddings", "a name or a function")
    parts = (count_tokens, summarizer, strategy, ranker, embeddings)
    wiring = Wiring(open_store(store, create), steps, policy, *parts)
    if summarize_ahead_after is not None:
        wiring.summarize_ahead_from = time.monotonic() + summarize_ahead_after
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
        """As given to `open`. A conversation with none of its own takes it at its next write."""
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
        return Conversation(self._wiring, self._open(id, user, system, metadata, policy))

    def _open(
        self,
        id: str | None,
        user: str | None,
        system: str | None,
        metadata: Mapping[str, Any] | None,
        policy: Policy | None,
    ) -> ConversationRef:
        pending = PendingSettings.checked(policy, system, metadata, self.policy)
        ref = ConversationRef.open(self._wiring.journal, id, user)
        ref.pending = pending
        return ref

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
        ref = self._open(id, user, system, metadata, policy)
        ref.write(commands.require_new)
        return Conversation(self._wiring, ref)

    def find(self, id: str, *, user: str | None = None, deleted: bool = False) -> Conversation:
        """A stored conversation, ended or not; with `deleted`, even that, to read its record.

        Raises `NotFound` and `NotOwner`.
        """
        ref = ConversationRef.find(self._wiring.journal, id, user, deleted)
        return Conversation(self._wiring, self._wiring.under_policy(ref), deleted)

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
        self,
        query: str,
        limit: int | None = 20,
        *,
        user: str | None = None,
        role: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        all: bool = False,
    ) -> Hits:
        """Messages and titles with every word of the query, best first. The query is only text.

        With `all`, also what no history shows, marked `hidden`. Without, `left_out` counts that.
        """
        from turnlog.projections.search.asked import Filters
        from turnlog.projections.search.query import search

        return search(
            self._wiring.views, query, Filters(user, role, since, until), None, limit, all
        )

    def usage(
        self, by: Sequence[str] = ("day", "model"), *, user: str | None = None
    ) -> list[UsageRow]:
        from turnlog.projections.usage import usage

        return usage(self._wiring.views, by, user)

    def query(self, view: View, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """Bring a view up to date, then run SQL that only reads, with `?` for each parameter."""
        return self._wiring.views.query(check_view(view), clean_text(sql, "the query"), parameters)

    def catch_up(self, view: View | None = None, progress: Progress | None = None) -> None:
        """Bring a view, or the built-in ones, up to date. That includes embedding what is new.

        Raises `ProjectionFailed`, and whatever the embedder does.
        """
        check_functions(progress=progress)
        for each in self._views(view):
            self._wiring.views.catch_up(each, progress)
        if view is None and self._wiring.meaning:
            self._wiring.meaning.catch_up(progress)

    def follow(
        self, view: View, stop: threading.Event | None = None, interval: float = 0.1
    ) -> Iterator[int]:
        """Keep a view up with every process's writes, yielding each position that it reaches."""
        return self._wiring.views.follow(check_view(view), stop, interval)

    def rebuild(self, view: View | None = None, progress: Progress | None = None) -> None:
        """Drop a view, or every built-in view and snapshot, and make it again from the log."""
        check_functions(progress=progress)
        if view is None:
            rebuild_lookups(self._wiring.store, progress)
            self._wiring.journal.forget()
        for each in self._views(view):
            self._wiring.views.rebuild(each, progress)
        if view is None:
            self.catch_up(progress=progress)

    def _views(self, view: View | None) -> list[View]:
        return self._wiring.views.built_in() if view is None else [check_view(view)]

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
        from turnlog.projections.replay import replay

        check_functions(progress=progress)
        conversation = ConversationRef.find(self._wiring.journal, id, None).current()
        options = (questions, cached_price, use_model, progress)
        return replay(self._wiring.scratch, conversation, policies, *options)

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
        from turnlog.adapters.files.importing.file import import_file

        check_functions(progress=progress)
        return import_file(self._wiring.journal, as_path(file, "the file"), user, progress)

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
        from turnlog.adapters.files.export import export

        check_functions(progress=progress)
        export(self._wiring.journal, out, id, user, format, progress)

    def verify(self, head: str | None = None, progress: Progress | None = None) -> Report:
        """Check every chain and request and, given a `head` kept earlier, the log up to it."""
        from turnlog.engine.verify import verify

        check_kind(head, str | None, "the head", "a string")
        check_functions(progress=progress)
        return verify(self._wiring.store, head, progress)

    def upkeep(self) -> Upkeep:
        """End expired conversations, summarise idle ones, and finish any unfinished purge."""
        from turnlog.engine.turn.upkeep import upkeep
        from turnlog.projections.purging import finish_purges
        from turnlog.projections.sessions import open_streams

        views = self._wiring.views
        done = upkeep(self._wiring, open_streams(views, self.policy))
        finish_purges(views)
        return done

    def recorder(self, *, use_policy: bool = False) -> Recorder:
        """What the gateway records its calls with."""
        return self._wiring.recorder(use_policy)

    def http_client(
        self, *, conversation: str | None = None, user: str | None = None, **options: Any
    ) -> httpx2.Client:
        """For `OpenAI(http_client=…)` or `Anthropic(http_client=…)`: it records their model calls.

        With no `conversation`, each call's is found from what it sends. `options` are httpx's.
        """
        from turnlog.adapters.recorder.http_client import RecordingClient

        return RecordingClient(self.recorder(), conversation, user, **options)

    def async_http_client(
        self, *, conversation: str | None = None, user: str | None = None, **options: Any
    ) -> httpx2.AsyncClient:
        """`http_client`, for `AsyncOpenAI` and `AsyncAnthropic`."""
        from turnlog.adapters.recorder.http_client import AsyncRecordingClient

        return AsyncRecordingClient(self.recorder(), conversation, user, **options)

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
        from turnlog.engine.purge.options import choose
        from turnlog.projections.purging import purge

        check_functions(progress=progress)
        chosen = choose(self._wiring.journal, id, message, user, matching, older_than, progress)
        return purge(self._wiring.views, chosen, id, dry_run, progress)

    def revoke(self, subject: str) -> None:
        """Note, for every server on this store, that a subject's tokens so far are void."""
        self._wiring.store.revoke([(clean_name(subject, "the subject"), time.time_ns())])

    def revoked_at(self, subject: str) -> int:
        """When that was last done, in Unix nanoseconds, or 0."""
        found = self._wiring.store.revocations(clean_name(subject, "the subject"))
        return found[0][1] if found else 0

    def backup(self, target: str | os.PathLike[str], progress: Progress | None = None) -> None:
        """Copy the store as it stands, while others write, to a new file or `postgresql://` URL."""
        from turnlog.adapters.stores.backup import copy_store

        check_functions(progress=progress)
        copy_store(self._wiring.store, as_path(target, "the target"), progress)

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
