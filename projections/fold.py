"""A user's own projection of one conversation."""

from collections.abc import Callable
from typing import TypeVar

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.errors import ProjectionFailed
from turnlog.engine.model.events import Event

T = TypeVar("T")


def fold(
    conversation: ConversationAt, step: Callable[[T, Event], T], state: T, after: int = 0
) -> T:
    for event in conversation.events(after, page=1_000):
        try:
            state = step(state, event)
        except Exception as error:
            raise ProjectionFailed(
                f"the fold stopped at event {event.seq} ({event.type}) of conversation "
                f"{conversation.label}: {type(error).__name__}: {error}"
            ) from error
    return state
