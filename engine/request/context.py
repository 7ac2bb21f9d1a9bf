"""The port through which the engine learns what a model should see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import orjson

from turnlog.engine.events import Fate, MessageAdded
from turnlog.engine.log.head import Head
from turnlog.engine.request.blocks import Block
from turnlog.engine.request.chat_format import chat_messages, system_message
from turnlog.engine.request.text import Text
from turnlog.engine.tokens import Counter


class Needs(NamedTuple):
    """What a context is for: which model, beside how many tokens of tool schemas.

    `question` is the user message that it answers, if not the newest. A `preview` may end on
    the assistant's words, which a request may not.
    """

    model: str | None = None
    reserved: int = 0
    question: int = 0
    preview: bool = False


class Recalled(NamedTuple):
    """An old message that bears on the question, and why."""

    message: MessageAdded
    reason: str


@dataclass
class Context:
    """What a model sees: `messages`, which come to `tokens`, within `budget` (0 for none)."""

    system: Text
    blocks: Sequence[Block]
    tokens: int
    estimate: int
    budget: int = 0
    question: int = 0
    summary: int = 0
    account: Sequence[tuple[int, int, Fate]] = ()
    recalled: Sequence[Recalled] = ()
    passages: Sequence[int] = ()
    """Which of the retrieved passages fitted."""
    start: int = 0
    """The seq from which history is sent."""
    due: int = 0
    """If compaction is due, the last seq that it should take."""
    recall_room: int = 0
    """The tokens that recall could use, if it is still to be done."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        """OpenAI-style messages, made afresh on each call."""
        messages = [system_message(str(self.system))] if self.system else []
        for block in self.blocks:
            if (text := block.plain) is not None:
                messages.append({"role": block.role, "content": text})
            else:
                messages += orjson.loads(b"[%b]" % block.piece(chat_messages).data)
        return messages


class Contexts(Protocol):
    count: Counter

    def build(
        self, head: Head, needs: Needs, recalled: Sequence[Recalled] | None = None
    ) -> Context:
        """A context that fits and is valid. Raises `OverBudget` if there can be none."""

    def recall(self, head: Head, context: Context) -> list[Recalled]:
        """Old messages for the context's question, best first."""

    def search(self, head: Head, query: str, member: str | None) -> list[MessageAdded]:
        """For the model's own use: what recall may draw on that matches a query, best first."""

    def points_back(self, text: str) -> bool:
        """Whether the text has a phrase that refers to an earlier reply."""

    def referent(self, head: Head, text: str, member: str | None) -> int | None:
        """The reply that such a text most likely means."""

    def extract(self, previous: str, messages: Sequence[MessageAdded], tokens: int) -> str:
        """A summary made without a model."""

    def transcript(self, messages: Sequence[MessageAdded], tokens: int) -> Text:
        """Messages as quoted data, each clipped to so many tokens."""
