"""The port that a model provider implements."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from turnlog.engine.parts import Part, Usage
from turnlog.engine.request.context import Context
from turnlog.engine.request.recipe import Piece

Emit = Callable[[Literal["text", "reasoning"], str], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Options:
    """What a request holds beside its context.

    `tools` are OpenAI-style schemas, and `params` go into the body as they are. Replies before
    `reasoning_from` answered another prefix, so their signed reasoning must not be sent.
    """

    tools: Sequence[Mapping[str, Any]] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    schema: Mapping[str, Any] | None = None
    max_output: int | None = None
    allow_calls: bool = True
    stream: bool = False
    reasoning_from: int = 2**62


@dataclass(slots=True)
class Completion:
    """A whole answer. `reason` is `stop`, `length`, `tool_calls`, `refusal` or the provider's."""

    parts: Sequence[Part]
    reason: str = "stop"
    usage: Usage | None = None


class Format(Protocol):
    """A provider's way to write a request. `name` is such as `openai:NAME`."""

    @property
    def name(self) -> str | None: ...

    def render(self, context: Context, options: Options) -> Piece: ...


class Model(Format, Protocol):
    async def send(self, body: bytes, emit: Emit) -> Completion:
        """Send exactly these bytes, once, and emit the answer as it comes.

        Raises `ProviderError`. Cancelling it closes the provider's stream.
        """
