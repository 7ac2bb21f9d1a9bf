"""A reply while it is being written: what has been delivered, and how much of that is saved."""

from __future__ import annotations

import time
from typing import Any, Literal

from turnlog.engine.events import RequestRecorded
from turnlog.engine.request.text import Text
from turnlog.engine.turn.gate import Gate
from turnlog.engine.turn.steps import Moderator
from turnlog.engine.turn.updates import Update, Updates


class Reply:
    def __init__(
        self, updates: Updates, moderator: Moderator | None, request: RequestRecorded | None = None
    ) -> None:
        self._updates, self.request = updates, request
        self.gates = {kind: Gate(moderator) for kind in ("text", "reasoning")} if moderator else {}
        self._chunks: list[str] = []
        self._taken = 0
        self.saved = Text()
        self._began = time.monotonic()
        self._latency_ms: int | None = None

    @property
    def text(self) -> str:
        return "".join(self._chunks)

    @property
    def fields(self) -> dict[str, Any]:
        if not self.request:
            return {}
        request = self.request
        return {"request": request.seq, "model": request.model, "latency_ms": self._latency_ms}

    async def emit(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if self._latency_ms is None:
            self._latency_ms = round((time.monotonic() - self._began) * 1000)
        self._deliver(kind, await self.gates[kind].admit(text) if self.gates else text)

    async def finish(self) -> None:
        if self.gates:
            self._deliver("reasoning", await self.gates["reasoning"].finish())
            self._deliver("text", await self.gates["text"].finish())

    def take_unsaved(self) -> str:
        text, self._taken = "".join(self._chunks[self._taken :]), len(self._chunks)
        return text

    def _deliver(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if text:
            if kind == "text":
                self._chunks.append(text)
            self._updates.add(Update(kind, text))
