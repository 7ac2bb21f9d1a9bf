"""The errors that turnlog raises on purpose. `failures` has those of a turn."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class TurnlogError(Exception):
    """The base of all the others. Its message is one line, fit to show to a user."""


class InvalidInput(TurnlogError, ValueError):
    """An argument, setting or file is wrong. Nothing was written."""


class LimitExceeded(InvalidInput):
    """An input is past one of the stated limits."""


class NotFound(TurnlogError, LookupError):
    """There is no such conversation, message or request."""


class NotOwner(TurnlogError):
    """The conversation belongs to another user."""


class ConversationClosed(TurnlogError):
    """The conversation was ended or deleted, and takes no more writes."""


class ConversationLost(ConversationClosed, NotFound):
    """The store went back, as after a restore, to before the conversation began."""

    def __init__(self) -> None:
        super().__init__(
            "the conversation is no longer in the store, which has gone back to an earlier state; "
            "ask for its id again to start a new one"
        )


class Conflict(TurnlogError):
    """The conversation is not where the caller expected, or a key was reused for other content."""


class OverBudget(TurnlogError):
    """What must be sent does not fit the token budget."""

    def __init__(self, what: str, needed: int, budget: int) -> None:
        super().__init__(
            f"{what} need {needed} tokens, but the budget is {budget}; "
            "raise max_tokens or send less"
        )
        self.needed, self.budget = needed, budget


class Rejected(TurnlogError):
    """The moderator blocked a message given to `prepare`. It is recorded as rejected."""


class NoModel(TurnlogError):
    """A turn was asked for, and there is no model to answer it."""

    def __init__(self) -> None:
        super().__init__(
            "no model is set; set TURNLOG_MODEL, or pass model=, to a name such as openai:NAME"
        )


class StoreError(TurnlogError):
    """The store cannot be opened, read or written."""


class StoreAway(StoreError):
    """The database server cannot be reached."""


class DiskFull(StoreError):
    """The store has no room to write. What it holds can still be read."""


class DamagedEvent(StoreError):
    """An event is missing, cannot be decoded, or is of a kind that this version does not know."""

    def __init__(self, conversation: str, seq: int, problem: str) -> None:
        super().__init__(
            f"conversation {conversation} stops at event {seq}: {problem}; run `turnlog verify`"
        )
        self.conversation, self.seq, self.problem = conversation, seq, problem


class ProjectionFailed(TurnlogError):
    """A projection raised. It stays before that event; the log and other views are unharmed."""


def first_problem(error: ValidationError) -> str:
    """A validation error as one line, without the input, which may be huge or secret."""
    problem = max(error.errors(), key=lambda found: len(found["loc"]))
    place = ".".join(str(step) for step in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
