"""Everything that can happen to a conversation.

Stored events are forever: `type`, `version`, field names and defaults are the format. A new shape
needs a new version and an entry in `upcasters`.

`erasable` lists the groups of fields that a purge can remove, each under its own salt. All user
text, user ids and digests of either belong there. The other fields last, and hold structure only.
"""

import zlib
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

import orjson

from turnlog.engine.model.fates import Fate
from turnlog.engine.model.parts import (
    Citation,
    Content,
    Frozen,
    Part,
    Passage,
    Removal,
    Role,
    Status,
    TextPart,
    ToolCall,
    Usage,
    text_of,
)
from turnlog.engine.model.patches import Patch
from turnlog.engine.model.policy import Policy

_PACKED = "zlib:"

Span = tuple[int, int]
"""The first and last seq of a run of events."""

SIDE = "side"
"""The purpose of a client's call that is no part of the history, such as a request for a title."""


class Event(Frozen):
    """`seq` orders a conversation's events; `at` is the writer's clock, in Unix milliseconds."""

    type: ClassVar[str]
    version: ClassVar[int] = 1
    erasable: ClassVar[tuple[tuple[str, ...], ...]] = ()

    seq: int
    at: int
    erased: bool = False

    @property
    def time(self) -> datetime:
        return to_datetime(self.at)


class ConversationStarted(Event):
    """A fork inherits, from each stream in `ancestry`, the events up to the seq beside it.

    `fingerprint` is a digest of an imported conversation, by which the next import knows it.
    """

    type = "conversation.started"
    # Apart, so that purging one message can take the fingerprint and leave the name.
    erasable = (("name", "user", "source"), ("fingerprint",))

    generation: int = 1
    ancestry: tuple[tuple[str, int], ...] = ()
    parent_hash: str = ""
    name: str = ""
    user: str | None = None
    source: str | None = None
    fingerprint: str = ""


class ConversationReidentified(Event):
    """These stand in for the id and user of its start: after a purge took one, or when a recorded
    chat names the owner that a side call did not."""

    type = "conversation.reidentified"
    erasable = (("name", "user", "source"),)

    generation: int = 1
    name: str = ""
    user: str | None = None
    source: str | None = None


class ConversationRenamed(Event):
    type = "conversation.renamed"
    erasable = (("title",),)

    title: str = ""


class ConversationActivated(Event):
    type = "conversation.activated"


class ConversationEnded(Event):
    type = "conversation.ended"

    reason: Literal["asked", "max_rounds", "expired"] = "asked"


class ConversationDeleted(Event):
    type = "conversation.deleted"


class PromptChanged(Event):
    type = "prompt.changed"
    erasable = (("text",),)

    text: str = ""


class PromptPatched(Event):
    """The prompt is now that of event `base` with a few changes, such as today's date."""

    type = "prompt.patched"
    erasable = (("patches",),)

    base: int
    patches: tuple[Patch, ...] = ()


class PolicyChanged(Event):
    """It stores each setting that was given, even at its default, since a default may change.

    The conversation's `own` policy was given to it alone, and is not replaced by the log's.
    """

    type = "policy.changed"
    version = 2
    erasable = (("policy",),)

    own: bool = False
    policy: Policy | None = None


class MetadataChanged(Event):
    type = "metadata.changed"
    erasable = (("metadata",),)

    metadata: dict[str, Any] | None = None


class SkillLoaded(Event):
    type = "skill.loaded"
    erasable = (("name", "instructions"),)

    replaces: int = 0
    name: str = ""
    instructions: str = ""


class MessageAdded(Event):
    """A message. `member` is the person it is from or, for a reply, the person it answers.

    A reply names the `request` that produced it, and the `turn` that it ends. A message that is
    `observed` was read from a client's call, and not added by an application.
    """

    type = "message.added"
    erasable = (
        (
            *("content", "speaker", "member", "key", "metadata"),
            *("citations", "data", "redirect", "suggestions", "error"),
        ),
    )

    role: Role
    status: Status = "completed"
    tokens: int = 0
    quotes: tuple[int, ...] = ()
    replaces: int = 0
    request: int = 0
    turn: int = 0
    model: str | None = None
    reason: str | None = None
    usage: Usage | None = None
    latency_ms: int | None = None
    observed: bool = False

    content: Content = ""
    speaker: str | None = None
    member: str | None = None
    key: str | None = None
    metadata: dict[str, Any] | None = None
    citations: tuple[Citation, ...] = ()
    data: Any = None
    redirect: str | None = None
    suggestions: tuple[str, ...] = ()
    error: str | None = None

    @property
    def text(self) -> str:
        return content if type(content := self.content) is str else text_of(content)

    @property
    def parts(self) -> tuple[Part, ...]:
        if isinstance(self.content, str):
            return (TextPart(text=self.content),) if self.content else ()
        return self.content

    @property
    def tool_calls(self) -> list[ToolCall]:
        if isinstance(self.content, str):
            return []
        return [part for part in self.content if isinstance(part, ToolCall)]

    @property
    def usable(self) -> bool:
        """Whether it may reach a model, a summary or the search index."""
        return self.status != "rejected" and not self.erased


class MessageAnnotated(Event):
    """An application's own `data` for a message that it did not add. The newest holds."""

    type = "message.annotated"
    erasable = (("data",),)

    message: int
    data: Any = None


class MessageQuoted(Event):
    """The next user message points back at `message`: by choice, or by a phrase we detected."""

    type = "message.quoted"

    message: int
    detected: bool = False


class MessagePinned(Event):
    type = "message.pinned"

    message: int


class MessageUnpinned(Event):
    type = "message.unpinned"

    message: int


class MessagesWithdrawn(Event):
    """`count` messages leave the history. The last four fields replace those of the state."""

    type = "messages.withdrawn"

    reason: Literal["retracted", "edited", "regenerated", "branched", "side_call"]
    span: Span
    count: int
    rounds: int
    floor: int
    summary: int
    question: int
    opening: int


class ContextCleared(Event):
    type = "context.cleared"

    floor: int


class HistorySummarized(Event):
    """A summary that takes in the `previous` one. `covers` is all that the two have read."""

    type = "history.summarized"
    erasable = (("text",),)

    covers: tuple[Span, ...]
    previous: int = 0
    request: int = 0
    model: str | None = None
    usage: Usage | None = None
    text: str = ""

    @property
    def through(self) -> int:
        return self.covers[-1][1]


class SummaryFailed(Event):
    type = "summary.failed"
    erasable = (("error",),)

    span: Span
    request: int = 0
    error: str = ""


class HistoryKept(Event):
    """What stays in the context of all the history that has left it, `through` a seq.

    `words` are the user's messages, of which those in `clipped` are cut short, and `question`
    was being answered. `text` has stubs for the calls and results in `stubbed`, and `earlier` are
    the events like this one whose stubs stay too. `latest` are whole steps: a message, the number
    of its call, and the result.
    """

    type = "history.kept"
    erasable = (("text",),)

    through: int
    words: tuple[int, ...] = ()
    clipped: tuple[int, ...] = ()
    question: int = 0
    stubbed: tuple[int, ...] = ()
    earlier: tuple[int, ...] = ()
    latest: tuple[tuple[int, int, int], ...] = ()
    text: str = ""


class HistoryTruncated(Event):
    type = "history.truncated"

    through: int


class LimitLearned(Event):
    """`model` could not take `request`, so the next `requests` requests stay within `tokens`.

    If it answered all the same, it `read` only so many tokens, and by our estimate none of the
    history through `unread_through`.
    """

    type = "limit.learned"

    model: str
    tokens: int
    requests: int = 0
    request: int = 0
    read: int = 0
    unread_through: int = 0


class MessagesWithheld(Event):
    """A provider refused `request` because of these messages, or this summary, so no later request
    sends them. If only their attachments were the cause, those alone are kept from that `model`.

    Messages that are only `presumed` to be the cause are sent again if another cause is found.
    """

    type = "messages.withheld"

    messages: tuple[int, ...]
    request: int
    presumed: bool = False
    attachments_only: bool = False
    model: str | None = None


class RequestRecorded(Event):
    """The `n`th request to a model, as a recipe (see `request.recipe`) and a digest.

    In `account`, a later range overrides an earlier one; an `other_member` range holds only for
    messages of members other than the question's. `estimate` is `tokens` before the
    correction by the provider's counts, and `unsure` is how much of it may be far off. `prefix`
    is explained in `request.prefix`.

    Of a client's call, `tools` counts those that it offers, and `manner` is a digest of its model
    and settings. It `leans_on_provider` if it names state that the provider holds.
    """

    type = "request.recorded"
    # Apart, so that purging one message can take the digest and leave the rest readable.
    erasable = (("pieces", "body"), ("sha256", "prefix", "recall_reasons", "manner"))

    n: int
    purpose: str = "reply"
    prepared: bool = False
    model: str | None = None
    tokens: int
    estimate: int
    unsure: int = 0
    budget: int = 0
    question: int = 0
    summary: int = 0
    kept: int = 0
    account: tuple[tuple[int, int, Fate], ...] = ()
    account_kept: int = 0  # see `request.account`
    recalled: tuple[int, ...] = ()
    excerpts: tuple[tuple[int, int, int], ...] = ()  # of those recalled in part: seq, start, end
    embedder: str = ""  # `slow`, `down` or `behind`, if recall had to do without some or all of it
    tools: int = 0
    leans_on_provider: bool = False
    piece_count: int = 0

    pieces: Any = ()
    body: Any = ()
    sha256: str = ""
    prefix: str = ""
    recall_reasons: tuple[str, ...] = ()
    manner: str = ""

    @property
    def ops(self) -> Any:
        """The operations of the `body`, which is packed if it lists much that was recalled."""
        return orjson.loads(unpacked(self.body)) if isinstance(self.body, str) else self.body

    @property
    def is_clients(self) -> bool:
        """Whether a client built the context, and we only recorded it."""
        return bool(self.account) and self.account[0][2] == "not_resent"


class ResponseRecorded(Event):
    """What came back for a request whose answer is neither a reply nor a summary, or came raw.

    `ids` are digests of the ids by which a client can name it later, and `removed` is what the
    provider said that it took out of the request. `reply_digest` stands for a side call's reply.
    """

    type = "response.recorded"
    erasable = (("text", "reply_digest"),)

    request: int
    status: int = 200
    model: str | None = None
    usage: Usage | None = None
    ids: tuple[str, ...] = ()
    removed: tuple[Removal, ...] = ()
    text: str = ""
    reply_digest: str = ""

    @property
    def is_raw(self) -> bool:
        """Whether it holds the provider's bytes, and not the text that we read from them."""
        return self.model is None or bool(self.reply_digest)

    @property
    def body(self) -> bytes:
        """The bytes that the provider sent."""
        return unpacked(self.text) if self.text.startswith(_PACKED) else self.text.encode()

    @staticmethod
    def text_for(body: bytes, is_stream: bool) -> str:
        """A stream is compressed, since it repeats its envelope for each few characters."""
        if not (is_stream or body.startswith(_PACKED.encode())):
            with suppress(UnicodeDecodeError):
                return body.decode()
        return packed(body)


class TurnStarted(Event):
    type = "turn.started"

    question: int


class TurnGuided(Event):
    """What recognising the intent and retrieving knowledge added to the answer to `question`."""

    type = "turn.guided"
    erasable = (("intent", "details", "hint", "system", "passages"),)

    question: int
    intent: str | None = None
    details: dict[str, Any] | None = None
    hint: str | None = None
    system: str | None = None
    passages: tuple[Passage, ...] = ()


class ReplyProgressed(Event):
    """The next part of a reply's text. With no text, it shows that the turn is alive."""

    type = "reply.progressed"
    erasable = (("text",),)

    request: int = 0
    text: str = ""


class TurnInterrupted(Event):
    type = "turn.interrupted"

    turn: int


class MessageModerated(Event):
    """A verdict on `message`. For a blocked reply, `original` is what the model wrote."""

    type = "message.moderated"
    erasable = (("reason", "original"),)

    message: int
    blocked: bool = False
    reason: str = ""
    original: str = ""


class EventsPurged(Event):
    """The warrant for erasures in this stream: of `events`, or of all before it if `whole`."""

    type = "events.purged"

    whole: bool = False
    events: tuple[int, ...] = ()


class EventVoided(Event):
    """What a purge leaves of a damaged event, whose text could not be told from its structure."""

    type = "event.voided"


EVENT_TYPES: dict[str, type[Event]] = {kind.type: kind for kind in Event.__subclasses__()}


def packed(data: bytes) -> str:
    return _PACKED + b64encode(zlib.compress(data)).decode()


def unpacked(text: str) -> bytes:
    """Raises `ValueError`."""
    try:
        return zlib.decompress(b64decode(text.removeprefix(_PACKED)))
    except zlib.error as error:
        raise ValueError(error) from None


def to_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
