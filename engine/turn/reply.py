"""A reply while it is being written: what has been delivered, and how much of that is saved."""

from __future__ import annotations

import time
from typing import Literal

from turnlog.engine.model.events import RequestRecorded
from turnlog.engine.model.parts import Usage
from turnlog.engine.request.text import Text
from turnlog.engine.turn.calling import within
from turnlog.engine.turn.moderation import StreamModerator
from turnlog.engine.turn.steps import Steps
from turnlog.engine.turn.updates import Update, Updates


class Reply:
    def __init__(
        self, updates: Updates, steps: Steps, request: RequestRecorded | None = None
    ) -> None:
        """With no `request`, it is a handler's own answer, which needs no moderator."""
        moderator, self._silence = steps.moderator if request else None, steps.silence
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
        self.usage: Usage | None = None

    @property
    def has_begun(self) -> bool:
        return self.latency_ms is not None

    @property
    def text(self) -> str:
        return "".join(self._chunks)

    async def emit(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if self.latency_ms is None:
            self.latency_ms = round((time.monotonic() - self._began) * 1000)
        if self.moderators:
            with within(self._silence, "the moderator"):
                text = await self.moderators[kind].admit(text)
        self._deliver(kind, text)

    async def finish(self) -> None:
        if self.moderators:
            with within(self._silence, "the moderator"):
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
