"""A user's own projection of one conversation."""

from collections.abc import Callable
from typing import TypeVar

from turnlog.engine.errors import ProjectionFailed
from turnlog.engine.events import Event
from turnlog.engine.log.head import Head

T = TypeVar("T")


def fold(head: Head, step: Callable[[T, Event], T], state: T, after: int = 0) -> T:
    for event in head.events(after, page=1_000):
        try:
            state = step(state, event)
        except Exception as error:
            raise ProjectionFailed(
                f"the fold stopped at event {event.seq} ({event.type}) of conversation "
                f"{head.lineage.label}: {type(error).__name__}: {error}"
            ) from error
    return state
