"""Moderation of a question, and of a stream, whose text is held until it has passed."""

import re

import anyio

from turnlog.engine.model.messages import NewMessage, Verdict
from turnlog.engine.model.parts import text_of
from turnlog.engine.turn.calling import run_step
from turnlog.engine.turn.steps import Moderator

_DEFAULT_HOLDBACK = 64
_CONTEXT_CHARS = 400
_UNFINISHED_WORD = re.compile(r"[^\W\u2e80-\ud7ff]{1,64}\Z")


class Blocked(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


async def judge(moderator: Moderator, text: str) -> Verdict:
    """A moderator that fails blocks."""
    try:
        verdict = await run_step(moderator, text)
        return Verdict(bool(verdict.blocked), verdict.reason)
    except Exception as error:
        return Verdict(True, f"the moderator failed: {type(error).__name__}: {error}")


async def judge_question(moderator: Moderator, question: NewMessage, seconds: float) -> Verdict:
    with anyio.move_on_after(seconds):
        said = (question.extra.get("speaker"), text_of(question.content))
        return await judge(moderator, "\n".join(filter(None, said)))
    return Verdict(True, "the moderator did not answer in time")


class StreamModerator:
    def __init__(self, moderator: Moderator) -> None:
        self._moderator = moderator
        self._holdback: int = getattr(moderator, "holdback", _DEFAULT_HOLDBACK)
        self._batch: int = getattr(moderator, "batch", 1)
        self._context_chars: int = getattr(moderator, "context", _CONTEXT_CHARS)
        self._released: list[str] = []
        self._context = self._held = ""
        self._unchecked = 0

    @property
    def original(self) -> str:
        return "".join(self._released) + self._held

    async def admit(self, chunk: str) -> str:
        """Returns the text that may now be shown. Raises `Blocked`."""
        self._held += chunk
        self._unchecked += len(chunk)
        if self._unchecked < self._batch:
            return ""
        # Half a word could look like another word.
        unfinished = _UNFINISHED_WORD.search(self._held, max(len(self._held) - 64, 0))
        whole = self._held[: unfinished.start()] if unfinished else self._held
        safe = self._before_holdback(whole)
        if not safe:
            return ""
        self._unchecked = 0
        await self._check(self._context + whole)
        return self._release(safe)

    async def finish(self) -> str:
        """Check the text as a whole, and return what was still held."""
        if original := self.original:
            await self._check(original)
        return self._release(len(self._held))

    def _before_holdback(self, text: str) -> int:
        # Only letters count, so that padding cannot push the start of a phrase through.
        end, letters = len(text), 0
        while end and letters < self._holdback:
            end -= 1
            letters += text[end].isalnum()
        return end

    async def _check(self, text: str) -> None:
        if (verdict := await judge(self._moderator, text)).blocked:
            raise Blocked(verdict)

    def _release(self, length: int) -> str:
        text, self._held = self._held[:length], self._held[length:]
        self._released.append(text)
        self._context += text
        if (cut := len(self._context) - self._context_chars) > 0:
            split = _UNFINISHED_WORD.search(self._context, max(cut - 64, 0), cut)
            self._context = self._context[split.start() if split else cut :]
        return text
