"""The replaceable steps of a turn. Each is a function, sync or async; sync ones run in a thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

from turnlog.engine.model.messages import Verdict
from turnlog.engine.model.parts import Passage
from turnlog.engine.request.params import provider_of, side_params
from turnlog.engine.request.ports import Model, Options
from turnlog.engine.request.record import RequestSpec
from turnlog.engine.turn.calling import MaybeAwaitable
from turnlog.engine.turn.question import Intent, Question

if TYPE_CHECKING:
    from turnlog.engine.turn.tools import Tool

LONGEST_TURN_SECONDS = 3_600
LONGEST_SILENCE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Answer:
    """A handler's own reply, with structured `data` or a `redirect` for the front end."""

    text: str = ""
    data: Any = None
    redirect: str | None = None


class Moderator(Protocol):
    """For a reply's stream it may also have `holdback`, the letters to keep back so that a split
    phrase is seen whole (64); `batch`, the characters to gather for each check (1); and `context`,
    the released characters to show it again (400)."""

    def __call__(self, text: str, /) -> MaybeAwaitable[Verdict]: ...


Recognizer = Callable[[Question], MaybeAwaitable[Intent | None]]
Handler = Callable[[Question], MaybeAwaitable[Answer | None]]
"""Returns None to decline, and the turn goes on to the model."""
PromptBuilder = Callable[[Question], MaybeAwaitable[str | None]]
Retriever = Callable[[Question], MaybeAwaitable[Sequence[Passage]]]
Suggester = Callable[[Question], MaybeAwaitable[Sequence[str]]]


@dataclass(frozen=True, slots=True)
class Steps:
    """How a turn is run. docs/turns.md explains each field."""

    model: Model | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    timeout: float | None = None
    retries: int = 2
    keep_reasoning: bool = False
    tools: Sequence[Tool] = ()
    max_steps: int = 12
    schema: type[BaseModel] | None = None
    moderator: Moderator | None = None
    refusal: str = "Sorry, I can't help with that."
    recognizer: Recognizer | None = None
    handlers: Mapping[str, Handler] = field(default_factory=dict)
    prompt: PromptBuilder | None = None
    retriever: Retriever | None = None
    suggester: Suggester | None = None

    @property
    def guided(self) -> bool:
        return bool(self.recognizer or self.prompt or self.retriever)

    @property
    def seconds(self) -> float:
        """How long the whole turn may take."""
        return self.timeout or LONGEST_TURN_SECONDS

    @property
    def silence(self) -> float | None:
        """How long a provider, a tool or a step may give no sign of life. A `timeout` that was
        given is the only limit."""
        return None if self.timeout else LONGEST_SILENCE_SECONDS

    def beside(self, spec: RequestSpec) -> Steps:
        """For the summaries of a request that a caller's own client makes. Those of its parameters
        that say where text may go hold for them too, if they go to the same provider."""
        params, model = spec.options.params, self.model
        if not (
            params
            and model
            and provider_of(model.name) == provider_of(spec.format.name or "openai")
        ):
            return self
        return replace(self, params={**self.params, **side_params(params, is_same_model=False)})

    def options(self) -> Options:
        """What these steps put into each request."""
        return Options(
            tools=[tool.schema for tool in self.tools],
            params=self.params,
            schema=self.schema.model_json_schema() if self.schema else None,
            stream=True,
        )
