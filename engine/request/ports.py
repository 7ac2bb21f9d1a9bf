"""What the engine needs from outside to make a request: a context, a format and a model."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.messages import NewMessage, simplest
from turnlog.engine.model.parts import Part, Usage
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.blocks import Block
from turnlog.engine.request.context import Context, ContextSpec, Recalled, Recollection
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.text import Text

Delta = tuple[Literal["text", "reasoning"], str]
"""The next part of a reply that is being streamed."""

Emit = Callable[[Literal["text", "reasoning"], str], Awaitable[None]]


class Options(NamedTuple):
    """What a request holds beside its context.

    `tools` are OpenAI-style schemas, and `params` go into the body as they are. `signed` has the
    seqs of the replies whose signed reasoning may be sent back. A format that must name a limit for
    the reply names a high one if the model `needs_room_to_think`. `tail` is a client's own
    messages that go last as they are, such as the first words of the reply.
    """

    tools: Sequence[Mapping[str, Any]] = ()
    params: Mapping[str, Any] = {}
    schema: Mapping[str, Any] | None = None
    needs_room_to_think: bool = False
    allow_calls: bool = True
    stream: bool = False
    signed: Collection[int] = ()
    tail: Sequence[Piece] = ()


@dataclass(slots=True)
class Completion:
    """A whole answer. `reason` is `stop`, `length`, `tool_calls`, `refusal`, `content_filter` or
    the provider's own word."""

    parts: Sequence[Part]
    reason: str = "stop"
    usage: Usage | None = None

    @property
    def is_refused(self) -> bool:
        return self.reason in ("refusal", "content_filter")

    def message(self, **fields: Any) -> NewMessage:
        if self.is_refused:
            fields["status"] = "refused"
        content = simplest(self.parts)
        return NewMessage.of("assistant", content, reason=self.reason, usage=self.usage, **fields)


class Element(NamedTuple):
    """A request's tools, its system prompt or one of its messages: as JSON, and as we read it."""

    role: str
    value: Any
    messages: Sequence[NewMessage]


class ReadRequest(NamedTuple):
    """`elements` are in the order that a provider's cache reads them."""

    elements: Sequence[Element]
    settings: Mapping[str, Any]


RequestReader = Callable[[Mapping[str, Any]], ReadRequest]


class Format(Protocol):
    """A provider's way to write a request. `name` is such as `openai:NAME`."""

    name: str | None

    def frame(self, system: Text, options: Options, messages: Items) -> Piece:
        """The body, with `messages` where the history goes."""

    def messages(self, blocks: Sequence[Block], options: Options) -> list[Piece]:
        """Write a context's blocks: all, the first alone, or a tail that starts before the
        question."""


class Model(Format, Protocol):
    async def send(self, body: bytes, emit: Emit, silence: float | None = None) -> Completion:
        """Send exactly these bytes, once, and emit the answer as it comes.

        Raises `ProviderError`, or `Silence` after so many seconds with nothing from the provider.
        Cancelling it closes the provider's stream.
        """

    def sibling(self, name: str) -> Model:
        """Another model at the same address."""
        return self

    def taking(self, params: Mapping[str, Any]) -> Model:
        """The same model, in a format that has a place for these parameters."""
        return self

    @property
    def for_own_client(self) -> Format:
        """The format in which `prepare` writes for it."""
        return self


class ContextPort(Protocol):
    """`projections.context` implements it."""

    count: Counter

    def build(
        self,
        conversation: ConversationAt,
        spec: ContextSpec,
        recalled: Sequence[Recalled] | None = None,
    ) -> Context:
        """A context that fits and is valid. Raises `OverBudget` if there can be none."""

    def recall(self, conversation: ConversationAt, context: Context) -> Recollection:
        """Old messages for the context's question, best first."""

    def search(
        self, conversation: ConversationAt, query: str, member: str | None
    ) -> list[MessageAdded]:
        """For the model's own use: what recall may draw on that matches a query, best first."""

    def points_back(self, text: str) -> bool:
        """Whether the text has a phrase that refers to an earlier reply."""

    def referent(self, conversation: ConversationAt, text: str, member: str | None) -> int | None:
        """The reply that such a text most likely means."""

    def extract(self, previous: str, messages: Sequence[MessageAdded], tokens: int) -> str:
        """A summary made without a model."""

    def transcript(self, messages: Sequence[MessageAdded], tokens: int) -> Text:
        """Messages as quoted data, each clipped to so many tokens."""
