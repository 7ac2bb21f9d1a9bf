"""The replaceable steps of a turn. Each is a function, sync or async; sync ones run in a thread."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, cast

from turnlog.engine.events import MessageAdded
from turnlog.engine.parts import Passage
from turnlog.engine.request.model import Model

if TYPE_CHECKING:
    from pydantic import BaseModel

    from turnlog.engine.log.head import Head
    from turnlog.engine.request.context import Contexts
    from turnlog.engine.turn.tools import Tool

T = TypeVar("T")
MaybeAwaitable: TypeAlias = Awaitable[T] | T


@dataclass(frozen=True, slots=True)
class Intent:
    """What the user wants. A `hint` goes to the model with the question."""

    name: str
    details: Mapping[str, Any] = field(default_factory=dict)
    hint: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """A handler's own reply, with structured `data` or a `redirect` for the front end."""

    text: str = ""
    data: Any = None
    redirect: str | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    blocked: bool
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Question:
    """What a step is told. `reply` is set once there is one.

    `await ask_model(purpose, instructions)` puts the question, and the reply if there is one, to
    the turn's model as a recorded request, and returns its answer.
    """

    message: MessageAdded
    conversation: str
    user: str | None
    metadata: Mapping[str, Any]
    ask_model: Callable[[str, str], Awaitable[str]]
    head: Head = field(repr=False)
    contexts: Contexts = field(repr=False)
    intent: Intent | None = None
    reply: str = ""

    @property
    def text(self) -> str:
        return self.message.text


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
    timeout: float = 120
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


async def run_step(step: Callable[..., MaybeAwaitable[T]], /, *args: Any, **kwargs: Any) -> T:
    """An interrupt does not wait for a sync step: its thread is left to finish unheard."""
    import anyio

    def call() -> MaybeAwaitable[T]:
        with _no_exit():
            return step(*args, **kwargs)

    if inspect.iscoroutinefunction(step) or inspect.iscoroutinefunction(type(step).__call__):
        result = call()
    else:  # outside the shared pool, which slow steps would otherwise fill
        own = anyio.CapacityLimiter(1)
        result = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=own)
    with _no_exit():
        return cast(T, await result if inspect.isawaitable(result) else result)


@contextmanager
def _no_exit() -> Iterator[None]:
    """argparse and its like call `sys.exit`, which would stop the event loop for every turn."""
    try:
        yield
    except SystemExit as exited:
        raise RuntimeError(f"it called sys.exit({exited.code!r})") from None
