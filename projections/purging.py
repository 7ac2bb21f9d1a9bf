"""A purge to its end: erasing the events, and then clearing the views and the files."""

from __future__ import annotations

import warnings
from dataclasses import replace

from turnlog.engine.model.errors import NotFound, StoreError
from turnlog.engine.model.progress import Progress
from turnlog.engine.purge import choice
from turnlog.engine.purge.matching import Matching
from turnlog.engine.purge.run import Purge, Purged, names_left_by_purges
from turnlog.projections.views import Views


def purge(
    views: Views, chosen: choice.Choice, id: str | None, dry_run: bool, progress: Progress | None
) -> Purged:
    """Raises `NotFound` for an unknown `id`, unless an unfinished purge may have taken it."""
    is_unknown = id is not None and not chosen.pending
    running = Purge(chosen)
    purged = running.run(dry_run, progress)
    resumed = not dry_run and finish_purges(views, running)
    if is_unknown and not resumed:
        raise NotFound(f"there is no conversation {id!r}")
    if isinstance(chosen, Matching) and not (dry_run or running.warrants or resumed):
        chosen.store.scrub([], [chosen.text])  # a restore leaves what it undid in the files
    return replace(purged, resumed=resumed)


def finish_purges(views: Views, latest: Purge | None = None) -> bool:
    """Clear what any purge has erased from the views and the files.

    Returns whether there was a purge besides the `latest`: one that was stopped half way.
    """
    store = views.journal.store
    if store.read_only or not store.unscrubbed():
        return False
    Purge(names_left_by_purges(store)).run(dry_run=False, progress=None)
    purges = store.unscrubbed()
    views.journal.forget()
    views.take_in_purges({stream for stream, _ in purges})
    if latest and latest.warrants.issuperset(purges):
        store.scrub(purges, latest.erased_text.texts)
        return False
    store.scrub(purges, None)
    return True


def finish_upgrade(views: Views) -> None:
    """An id that gives a purged message away does not wait for the next purge or upkeep."""
    try:
        if names_left_by_purges(views.journal.store).pending:
            finish_purges(views)
    except StoreError as error:
        warnings.warn(f"an earlier purge is unfinished: {error}", stacklevel=1)
