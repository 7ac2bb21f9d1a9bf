"""The one stream of updates that every front end reads."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import Citation, ToolCall

if TYPE_CHECKING:
    import anyio

UpdateType = Literal[
    "begin",
    "text",
    "reasoning",
    "citation",
    "tool_call",
    "tool_result",
    "notice",
    "completed",
    "interrupted",
    "timeout",
    "failed",
    "rejected",
    "refused",
]
ENDINGS = frozenset({"completed", "interrupted", "timeout", "failed", "rejected", "refused"})


class Update(NamedTuple):
    """A turn gives `begin` first and exactly one ending last.

    `message` is the question in `begin`, the result in `tool_result`, and the reply in an ending.
    """

    type: UpdateType
    text: str = ""
    message: MessageAdded | None = None
    citation: Citation | None = None
    call: ToolCall | None = None


class Updates:
    """Kept whole, so that a slow or late reader holds nobody up and misses nothing."""

    def __init__(self) -> None:
        self.given: list[Update] = []
        self._more: anyio.Event | None = None

    def add(self, update: Update) -> None:
        self.given.append(update)
        if self._more:
            self._more.set()
            self._more = None

    async def follow(self, start: int = 0) -> AsyncIterator[Update]:
        import anyio

        while True:
            while start < len(self.given):
                yield self.given[start]
                start += 1
            if self.given and self.given[-1].type in ENDINGS:
                return
            self._more = self._more or anyio.Event()
            await self._more.wait()
