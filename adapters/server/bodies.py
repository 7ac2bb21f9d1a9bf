"""What requests may send. None of these can name a model, a provider's address or a key."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from turnlog import FilePart, ImagePart
from turnlog.adapters.server.limits import Seq
from turnlog.adapters.server.tokens import DEFAULT_DAYS, MOST_DAYS

Attachment = Annotated[ImagePart | FilePart, Field(discriminator="type")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class NewConversation(_Body):
    id: str | None = None
    """Operator only. Without it, the id is random."""
    user: str | None = None
    """Its owner. A user's conversations are always their own."""
    system: str | None = None
    """Operator only."""
    metadata: dict[str, Any] | None = None
    """Operator only."""


class Changes(_Body):
    title: str | None = None
    system: str | None = None
    """Operator only."""
    metadata: dict[str, Any] | None = None
    """Operator only."""


class Fork(_Body):
    seq: Seq | None = None
    """The last message to share. Without it, the newest."""
    id: str | None = None
    """Operator only."""


class Skill(_Body):
    name: str
    instructions: str


class Messages(_Body):
    messages: list[dict[str, Any]] = Field(max_length=10_000)
    """OpenAI-style messages."""
    expect: Seq | None = None
    """Refuse unless this is still the conversation's `seq`."""


class Text(_Body):
    text: str


class Question(_Body):
    text: str = ""
    attachments: list[Attachment] = Field(default=[], max_length=100)
    quote: Seq | Annotated[list[Seq], Field(max_length=100)] | None = None
    """The seq of a message to quote, or several."""
    stream: bool = True
    """If false, wait and return the reply as JSON."""


class Again(_Body):
    seq: Seq | None = None
    """The reply to replace, or its question. Without it, the last."""
    stream: bool = True
    """If false, wait and return the reply as JSON."""


class Preview(_Body):
    text: str | None = None
    """A next message."""
    quote: Seq | Annotated[list[Seq], Field(max_length=100)] | None = None
    at: Seq | None = None
    """As the conversation stood at this seq."""


class Purge(_Body):
    id: str | None = None
    message: Seq | None = None
    """With `id`: only this message."""
    user: str | None = None
    """In place of `id`: all of this user's."""
    matching: str | None = None
    """In place of `id`: whatever holds this text."""
    older_than: str | None = None
    """In place of `id`: the conversations with no message for this long, such as `90d`."""
    dry_run: bool = False
    """Erase nothing, and say what would go."""


class Revocation(_Body):
    user: str


class NewToken(_Body):
    user: str
    days: float = Field(default=DEFAULT_DAYS, gt=0, le=MOST_DAYS)
