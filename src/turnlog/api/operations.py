"""Looking after a store: upkeep, erasure and copies."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path

from turnlog.api.wiring import Wiring, open_store
from turnlog.engine import compaction
from turnlog.engine import upkeep as decide
from turnlog.engine.errors import Conflict, ConversationClosed, InvalidInput, NotFound
from turnlog.engine.handle import Given, Handle, split_id
from turnlog.engine.limits import clean_name, whole_number
from turnlog.engine.log import erasure
from turnlog.engine.log.head import Draft
from turnlog.engine.log.store import Batch, scan
from turnlog.engine.prepare import Effort
from turnlog.projections.sessions import open_streams
from turnlog.projections.views import Progress

_EVENTS_PER_COMMIT = 5_000


@dataclass(frozen=True, slots=True)
class Upkeep:
    """The names of the conversations that it ended, and that it summarised."""

    expired: list[str] = field(default_factory=list)
    summarized: list[str] = field(default_factory=list)


def upkeep(wiring: Wiring) -> Upkeep:
    done, policy = Upkeep(), wiring.policy
    for stream in open_streams(wiring.views, not (policy and policy.needs_upkeep)):
        head = wiring.journal.peek(stream)
        handle = Handle.of(wiring.journal, head)
        handle.given = Given(policy) if policy else None
        with suppress(ConversationClosed):  # another server was quicker
            draft = handle.preview(head)
            if decide.has_expired(draft):
                done.expired.extend([handle.name] if handle.write(decide.expire) else [])
            elif decide.idle_summary_through(draft) and _summarize_idle(wiring, handle, draft):
                done.summarized.append(handle.name)
    return done


def _summarize_idle(wiring: Wiring, handle: Handle, draft: Draft) -> bool:
    from turnlog.engine.turn.summarizing import Summarizing

    budget, model = draft.policy.max_tokens, wiring.steps.model
    if wiring.runtime.effort(draft, model) is not Effort.OFFLINE:
        summarizing = Summarizing(wiring.runtime, handle, model, budget, in_background=True)
        return wiring.wait_for(summarizing.run, decide.idle_summary_through(draft))

    def extract(draft: Draft) -> bool:
        through = decide.idle_summary_through(draft)
        return bool(through) and compaction.extract_summary(draft, wiring.contexts, through, budget)

    return handle.write(extract)


def purge(wiring: Wiring, id: str | None, message: int | None, user: str | None) -> erasure.Purged:
    if (id is None) == (user is None) or (id is None and message is not None):
        raise InvalidInput("name what to purge: a conversation, one message of it, or a user")

    def choose() -> erasure.Chosen:
        if id is None:
            return erasure.of_user(wiring.journal, clean_name(user or "", "the user"))
        if message is None:
            return _streams_named(wiring, id), {}
        head = Handle.find(wiring.journal, id, None, deleted=True).head()
        return set(), erasure.wordings(head, whole_number(message, "the message"))

    purged, touched = erasure.purge(wiring.journal, choose)
    wiring.runtime.watch.poke()
    built_in = wiring.built_in_views()
    for view in built_in:
        with wiring.store.reading() as db:
            exists = wiring.store.view_position(db, view) is not None
        if exists:
            wiring.views.read(view, lambda db: None)
    wiring.store.forget_in_views(touched, [view.name for view in built_in])
    wiring.store.scrub()
    return purged


def _streams_named(wiring: Wiring, id: str) -> set[str]:
    """`NAME~N` is one generation. The bare name is all of them, since the name itself must go."""
    name, generation = split_id(id)
    newest = wiring.store.find_name(name, generation)
    if newest is None:
        raise NotFound(f"there is no conversation {id!r}")
    earlier = [] if generation else [wiring.store.find_name(name, n) for n in range(1, newest[0])]
    return {found[1] for found in (newest, *earlier) if found}


def copy_store(wiring: Wiring, target: str, progress: Progress | None) -> None:
    """Events never change, so the log up to one position is a consistent copy."""
    is_file = "://" not in target
    if is_file and os.path.lexists(target):
        raise InvalidInput(f"{target} exists already; a backup needs a new file")
    partial = f"{target}.{os.urandom(4).hex()}.partial" if is_file else target
    with ExitStack() as cleanup:
        if is_file:
            cleanup.callback(Path(partial).unlink, missing_ok=True)
        with closing(
            Wiring(open_store(partial), None, wiring.steps, wiring.contexts.count)
        ) as copy:
            if copy.store.position():
                raise InvalidInput(f"the {copy.store.path} holds a log already")
            _copy_events(wiring, copy, progress)
            copy.rebuild_lookups()
        if is_file:
            os.replace(partial, target)


def _copy_events(source: Wiring, copy: Wiring, progress: Progress | None) -> None:
    total = source.store.position()
    rows = scan(source.store, through=total)
    while some := list(islice(rows, _EVENTS_PER_COMMIT)):
        runs = groupby(some, attrgetter("stream"))
        if not copy.store.append_all([Batch(s, [row.row for row in run]) for s, run in runs]):
            raise Conflict("someone else is writing to the copy")
        if progress:
            progress(some[-1].position, total)
    # A purge is the one thing that changes events, and the copy may have both sides of it.
    if source.store.read_log(total, 1, ("events.purged",)):
        raise Conflict("a purge ran during the copy; make it again")
