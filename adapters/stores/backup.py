"""Copying a store while others write to it."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from turnlog.adapters.stores.opening import open_store
from turnlog.adapters.stores.sql import SqlStore
from turnlog.engine.log.lookups import rebuild_lookups
from turnlog.engine.log.store import RowBatch, Store, scan_pages
from turnlog.engine.model.errors import Conflict, InvalidInput
from turnlog.engine.model.progress import Progress


def copy_store(store: SqlStore, target: str, progress: Progress | None) -> None:
    """Events never change, so the log up to one position is a consistent copy."""
    is_file = "://" not in target
    # A WAL that is left from another file of that name would be applied to ours.
    for taken in filter(os.path.lexists, (target, f"{target}-wal") if is_file else ()):
        raise InvalidInput(f"{taken} exists already; a backup needs a new file")
    partial = f"{target}.{os.urandom(4).hex()}.partial" if is_file else target
    with ExitStack() as cleanup:
        if is_file:
            cleanup.callback(Path(partial).unlink, missing_ok=True)
        with closing(open_store(partial)) as copy:
            if copy.position():
                raise InvalidInput(f"the {copy.path} holds a log already")
            _copy_events(store, copy, progress)
            rebuild_lookups(copy)
            copy.revoke(store.revocations())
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


def _copy_events(source: Store, copy: Store, progress: Progress | None) -> None:
    total = source.position()
    for some in scan_pages(source, through=total):
        runs = groupby(some, attrgetter("stream"))
        if not copy.append_all([RowBatch(s, [row.row for row in run]) for s, run in runs]):
            raise Conflict("someone else is writing to the copy")
        if progress:
            progress(some[-1].position, total)
    # A purge is the one thing that changes events, and the copy may have both sides of it.
    if source.read_log(total, 1, ("events.purged",)):
        raise Conflict("a purge ran during the copy; make it again")
