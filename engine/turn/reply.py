"""A reply while it is being written: what has been delivered, and how much of that is saved."""

from __future__ import annotations

import time
from typing import Literal

from turnlog.engine.model.events import RequestRecorded
from turnlog.engine.request.text import Text
from turnlog.engine.turn.moderation import StreamModerator
from turnlog.engine.turn.steps import Moderator
from turnlog.engine.turn.updates import Update, Updates


class Reply:
    def __init__(
        self, updates: Updates, moderator: Moderator | None, request: RequestRecorded | None = None
    ) -> None:
        self._updates, self.request = updates, request
        self.moderators = (
            {kind: StreamModerator(moderator) for kind in ("text", "reasoning")}
            if moderator
            else {}
        )
        self._chunks: list[str] = []
        self._taken = 0
        self.saved = Text()
        self._began = time.monotonic()
        self.latency_ms: int | None = None

    @property
    def text(self) -> str:
        return "".join(self._chunks)

    async def emit(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if self.latency_ms is None:
            self.latency_ms = round((time.monotonic() - self._began) * 1000)
        self._deliver(kind, await self.moderators[kind].admit(text) if self.moderators else text)

    async def finish(self) -> None:
        if self.moderators:
            self._deliver("reasoning", await self.moderators["reasoning"].finish())
            self._deliver("text", await self.moderators["text"].finish())

    def take_unsaved(self) -> str:
        text, self._taken = "".join(self._chunks[self._taken :]), len(self._chunks)
        return text

    def _deliver(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if text:
            if kind == "text":
                self._chunks.append(text)
            self._updates.add(Update(kind, text))
