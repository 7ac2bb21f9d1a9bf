"""Looking after a store: upkeep and copies."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from turnlog.api.purging import finish_purges
from turnlog.api.wiring import Wiring, open_store
from turnlog.engine import compaction
from turnlog.engine import upkeep as decide
from turnlog.engine.errors import Conflict, ConversationClosed, InvalidInput
from turnlog.engine.handle import Given, Handle
from turnlog.engine.log.head import Draft
from turnlog.engine.log.store import Batch, scan_pages
from turnlog.engine.prepare import Effort
from turnlog.projections.sessions import open_streams
from turnlog.projections.views import Progress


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
    finish_purges(wiring)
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


def copy_store(wiring: Wiring, target: str, progress: Progress | None) -> None:
    """Events never change, so the log up to one position is a consistent copy."""
    is_file = "://" not in target
    # A WAL that is left from another file of that name would be applied to ours.
    for taken in filter(os.path.lexists, (target, f"{target}-wal") if is_file else ()):
        raise InvalidInput(f"{taken} exists already; a backup needs a new file")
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
            copy.store.revoke(wiring.store.revocations())
        if is_file:
            _move_durably(partial, target)


def _move_durably(file: str, target: str) -> None:
    os.replace(file, target)
    if os.name == "posix":
        folder = os.open(os.path.dirname(os.path.abspath(target)), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _copy_events(source: Wiring, copy: Wiring, progress: Progress | None) -> None:
    total = source.store.position()
    for some in scan_pages(source.store, through=total):
        runs = groupby(some, attrgetter("stream"))
        if not copy.store.append_all([Batch(s, [row.row for row in run]) for s, run in runs]):
            raise Conflict("someone else is writing to the copy")
        if progress:
            progress(some[-1].position, total)
    # A purge is the one thing that changes events, and the copy may have both sides of it.
    if source.store.read_log(total, 1, ("events.purged",)):
        raise Conflict("a purge ran during the copy; make it again")
