"""What it takes to read the requests that clients write in one format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from turnlog.adapters.wire.streamed import ReplyReader
from turnlog.adapters.wire.values import MISSHAPEN, as_text
from turnlog.engine.model.errors import LimitExceeded
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import Opaque
from turnlog.engine.request.ports import Element, Format


@dataclass(frozen=True, eq=False)
class Wire:
    """A wire format.

    Its requests go to `path` at an address of `provider`'s kind. They have their messages in the
    field `history` and, unless that is None, their system prompt in the field `prompt`.
    """

    provider: str
    path: str
    history: str
    prompt: str | None
    read_element: Callable[[Mapping[str, Any]], list[NewMessage]]
    """One of `history`, which has no messages if it holds tools. Raises what `MISSHAPEN` lists."""
    format: Callable[[str, str, str], Format]
    """Given a provider's name, the model's and the host."""
    reader: Callable[[str], ReplyReader]
    """Given a provider's name."""
    error_event: Callable[[Mapping[str, Any]], bytes]
    """How a stream tells of an error, which has a `message`, a `type` and a `code`."""
    splits_replies: bool = False
    """Whether one reply is several elements."""

    def element(self, value: Any) -> Element:
        """One of a shape that we do not know is kept whole, since the provider may know it."""
        role = value.get("role") if isinstance(value, dict) else None
        try:
            messages = self.read_element(
                {"role": "user", "content": value} if isinstance(value, str) else value
            )
        except LimitExceeded:
            raise
        except MISSHAPEN:
            whole = Opaque(provider="unknown", name=clean_text(str(role)), data=as_text(value))
            messages = [NewMessage.of("user", (whole,))]
        return Element(str(role or messages[0].role) if messages else "tools", value, messages)

    def prompt_element(self, value: Any) -> Element:
        return self.element({"role": "system", "content": value})._replace(value=value)
