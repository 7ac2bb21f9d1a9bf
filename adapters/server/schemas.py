"""What routes return, for the OpenAPI document. The tests hold real responses to these."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from turnlog import Citation, Usage
from turnlog.engine.model.parts import Removal, Role, Status
from turnlog.projections.audit import Fate


class _Schema(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(_Schema):
    message: str
    code: str
    """Such as `not_found` or `too_many_turns`."""
    type: Literal["invalid_request_error", "server_error"]
    param: None


class Failure(_Schema):
    error: Problem


class Me(_Schema):
    operator: bool
    user: str | None
    has_model: bool
    model: str | None
    """Null for a user."""


class Token(_Schema):
    user: str
    token: str


class Conversation(_Schema):
    id: str
    title: str
    user: str | None
    seq: int
    """Of its last event."""
    messages: int
    ended: bool
    pins: list[int]
    turn: int | None
    """The running turn."""
    tokens: int
    """The size of the context now."""
    budget: int
    """0 if there is none."""
    floor: int
    """The seq through which the context drops history with no summary, or 0."""
    stops_at: int | None
    """The seq of a damaged event, if it has met one."""
    system: str | None = None
    """Operator only, as are `metadata` and `requests`."""
    metadata: dict[str, Any] | None = None
    requests: int | None = None


class Message(_Schema):
    """A field that is not required appears only where it is set."""

    seq: int
    role: Role
    text: str
    status: Status
    time: datetime
    parts: list[dict[str, Any]] = []
    """Where it is more than text."""
    markdown: list[str | dict[str, Any]] = []
    """A reply's text as a tree, if asked for."""
    tokens: int = 0
    quotes: list[int] = []
    replaces: int = 0
    turn: int = 0
    """The turn that this reply ends, or is being written by."""
    reason: str | None = None
    speaker: str | None = None
    citations: list[Citation] = []
    data: Any = None
    redirect: str | None = None
    suggestions: list[str] = []
    error: str | None = None
    erased: bool = False
    request: int = 0
    """The seq of its request. Operator only, as are the fields below."""
    model: str | None = None
    usage: Usage | None = None
    latency_ms: int | None = None
    member: str | None = None
    metadata: dict[str, Any] | None = None


class TurnEvent(_Schema):
    """A stream begins with `answer_begin`, and ends with one of the last six events."""

    id: str
    """Send it as `Last-Event-ID` to resume, on any server."""
    event: Literal[
        "answer_begin",
        "answer_chunk",
        "reasoning",
        "citation",
        "tool_call",
        "tool_result",
        "notice",
        "answer_complete",
        "interrupted",
        "timeout",
        "rejected",
        "refused",
        "error",
    ]
    data: str
    """JSON. In an ending, it is the reply, as a `Message`."""


class Summary(_Schema):
    seq: int
    time: datetime
    covers: list[tuple[int, int]]
    through: int
    text: str = ""
    """Operator only, as are `model` and `erased`."""
    model: str | None = None
    erased: bool = False


class Interrupted(_Schema):
    interrupted: bool
    """Whether a turn was running."""


class Markdown(_Schema):
    markdown: list[str | dict[str, Any]]
    """A node is a string, or has a `tag` and `children`."""


class Context(_Schema):
    messages: list[dict[str, Any]]
    tokens: int
    budget: int


class Event(_Schema):
    """With the other fields of its type."""

    seq: int
    type: str
    time: datetime


class _Request(_Schema):
    n: int
    purpose: str
    sha256: str
    seq: int
    time: datetime
    model: str | None
    tokens: int
    budget: int
    prepared: bool
    erased: bool


class Request(_Request):
    summary: int
    """The seq of the summary that it sent, or 0."""
    floor: int
    """The seq through which history had been compacted, or 0."""
    reply: int | None
    """The seq of the reply that it produced."""
    usage: Usage | None


class Accounted(Message):
    fate: Fate


class Section(_Schema):
    role: str
    text: str
    tokens: int


class Audit(_Request):
    verified: bool
    """Whether the rebuilt bytes match `sha256`."""
    embedder: str | None
    """`slow`, `down` or `behind`, if recall had to go by words alone, or partly so."""
    tokens_read: int | None
    """The provider's count, if that shows that it silently dropped part of the request."""
    leans_on_provider: bool
    """Whether the model also saw state that the provider held."""
    removed_by_provider: list[Removal]
    """What the provider said that it took out before the model read the request."""
    summary: dict[str, Any] | None
    question: int
    """The seq of the message that it answers."""
    ranges: list[dict[str, Any]]
    account: list[Accounted]
    """A page of the earlier messages, oldest first."""
    reached_back: list[Accounted]
    """Those before the page that were sent all the same."""
    sections: list[Section]


class Diff(_Schema):
    previous: int
    shared: int
    shared_tokens: int
    prefix_broken: bool
    removed: list[Section]
    added: list[Section]
    changed_settings: list[str]
