"""A purge from start to end: choosing, erasing, and clearing the views and the files."""

from __future__ import annotations

import re
import warnings
from dataclasses import replace
from datetime import timedelta

from turnlog.api.wiring import Wiring
from turnlog.engine.errors import InvalidInput, NotFound, StoreError
from turnlog.engine.handle import Handle, split_id
from turnlog.engine.limits import clean_name, clean_text, whole_number
from turnlog.engine.log.journal import now
from turnlog.engine.purge import choice
from turnlog.engine.purge.matching import Matching
from turnlog.engine.purge.run import Purge, Purged, names_left_by_purges
from turnlog.projections.views import Progress

_AGE = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*([hdw])\s*", re.IGNORECASE)
_HOURS = {"h": 1, "d": 24, "w": 168}


def choose(
    wiring: Wiring,
    id: str | None,
    message: int | None,
    user: str | None,
    matching: str | None,
    older_than: timedelta | str | None,
    progress: Progress | None,
) -> choice.Choice:
    named = [given for given in (id, user, matching, older_than) if given is not None]
    if len(named) != 1 or (id is None and message is not None):
        raise InvalidInput(
            "name one thing to purge: a conversation, one message of it, a user, a text or an age"
        )
    store = wiring.store
    if user is not None:
        return choice.OfUser(store, clean_name(user, "the user"))
    if matching is not None:
        if not (text := clean_text(matching, "the text to match").strip()):
            raise InvalidInput("the text to match is blank")
        return Matching(store, text)
    if older_than is not None:
        return choice.OlderThan(store, now() - _milliseconds(older_than), progress)
    assert id is not None
    if message is None:
        return choice.conversations(store, *split_id(id))
    head = Handle.find(wiring.journal, id, None, deleted=True).head()
    return choice.message(head, whole_number(message, "the message"))


def _milliseconds(age: timedelta | str) -> int:
    if isinstance(age, timedelta) and age >= timedelta():
        return age // timedelta(milliseconds=1)
    if isinstance(age, str) and (match := _AGE.fullmatch(age)):
        return round(float(match[1]) * _HOURS[match[2].lower()] * 3_600_000)
    raise InvalidInput(f"an age is hours, days or weeks, such as 12h, 90d or 2w, not {age!r:.40}")


def purge(
    wiring: Wiring, chosen: choice.Choice, id: str | None, dry_run: bool, progress: Progress | None
) -> Purged:
    """Raises `NotFound` for an unknown `id`, unless an unfinished purge may have taken it."""
    is_unknown = id is not None and not chosen.pending
    running = Purge(chosen)
    purged = running.run(dry_run, progress)
    resumed = not dry_run and finish_purges(wiring, running)
    if is_unknown and not resumed:
        raise NotFound(f"there is no conversation {id!r}")
    if isinstance(chosen, Matching) and not (dry_run or running.warrants or resumed):
        wiring.store.scrub([], [chosen.text])  # a restore leaves what it undid in the files
    return replace(purged, resumed=resumed)


def finish_purges(wiring: Wiring, latest: Purge | None = None) -> bool:
    """Clear what any purge has erased from the views and the files.

    Returns whether there was a purge besides the `latest`: one that was stopped half way.
    """
    store = wiring.store
    if store.read_only or not store.unscrubbed():
        return False
    Purge(names_left_by_purges(store)).run(dry_run=False, progress=None)
    purges = store.unscrubbed()
    wiring.journal.forget()
    wiring.runtime.watch.poke()
    wiring.views.take_in_purges({stream for stream, _ in purges}, wiring.built_in_views())
    if latest and latest.warrants.issuperset(purges):
        store.scrub(purges, latest.erased_text.texts)
        return False
    store.scrub(purges, None)
    return True


def finish_upgrade(wiring: Wiring) -> None:
    """An id that gives a purged message away does not wait for the next purge or upkeep."""
    try:
        if names_left_by_purges(wiring.store).pending:
            finish_purges(wiring)
    except StoreError as error:
        warnings.warn(f"an earlier purge is unfinished: {error}", stacklevel=1)
