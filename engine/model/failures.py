"""The errors of a turn that ended as `failed`."""

from turnlog.engine.model.errors import TurnlogError
from turnlog.engine.model.events import MessageAdded


class TurnFailed(TurnlogError):
    """A turn ended as `failed`. `reply` is the recorded reply, with any text delivered."""

    reply: MessageAdded | None = None


class ProviderError(TurnFailed):
    """The provider refused a request, or its stream broke."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.retryable, self.retry_after = status, retryable, retry_after


class RequestRefused(ProviderError):
    """The provider would not take a request, perhaps for something that is in it."""


class Flagged(RequestRefused):
    """The provider's content filter stopped a request."""


class Silence(TurnFailed):
    """A provider or a step has given no sign of life for too long."""


class ContextTooLong(RequestRefused):
    """The provider found the request too long. It may have said by how much."""

    limit: int | None = None
    requested: int | None = None
