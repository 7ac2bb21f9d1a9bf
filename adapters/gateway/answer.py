"""A provider's response as it passes: its bytes, and the reply that they add up to."""

import json
import re
import time
from contextlib import suppress
from typing import Any

from turnlog.adapters.models.openai import OpenAIModel
from turnlog.adapters.models.openai_stream import ChatStream
from turnlog.engine.errors import InvalidInput, ProviderError
from turnlog.engine.events import ResponseRecorded
from turnlog.engine.limits import clean_json
from turnlog.engine.messages import NewMessage, simplest

_DATA_LINE = re.compile(rb"^data: ?(.*?)\r?$", re.MULTILINE)
_FIELDS_READ = frozenset(
    {"role", "content", "refusal", "tool_calls", "function_call", "extra_content"}
    | {"reasoning", "reasoning_content", "reasoning_details"}
)


class Answer:
    """`status` is 0 until the provider responds. `finished` is set once the first choice has its
    finish reason, and `ended` once the response is known to be whole."""

    def __init__(self, model: OpenAIModel) -> None:
        self.status, self.finished, self.ended = 0, False, False
        self.raw = bytearray()
        self.error: str | None = None
        self._provider, self._is_stream = model.provider, False
        self._stream = ChatStream(model.provider, self._note_latency, model.is_deepseek)
        self._other_fields: list[Any] = []
        self._began = time.monotonic()
        self._latency_ms: int | None = None

    async def take_body(self, body: bytes) -> None:
        self.raw += body
        self.ended = True
        if 200 <= self.status < 300:
            await self._take_json(body)
        else:
            # Not the provider's words, which may quote a message that is later purged.
            self.error = f"{self._provider} answered {self.status}"

    async def take_event(self, event: bytes) -> None:
        """One server-sent event."""
        self.raw += event
        self._is_stream = True
        data = b"\n".join(_DATA_LINE.findall(event.removeprefix(b"\xef\xbb\xbf"))).strip()
        if data == b"[DONE]":
            self.ended = True
        elif data:
            await self._take_json(data)

    async def _take_json(self, data: bytes) -> None:
        try:
            chunk = json.loads(data)
        except (ValueError, RecursionError):
            return  # a keep-alive, or else the reply comes out unfinished
        if not isinstance(chunk, dict):
            return
        if chunk.get("error"):
            self.error = f"{self._provider} sent an error in place of its reply"
            return
        try:
            await self._stream.take(chunk)
        except (ProviderError, InvalidInput) as error:
            self.error = str(error)
            return
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self.finished = self.finished or bool(choice.get("finish_reason"))
                self._keep_other_fields(choice.get("delta") or choice.get("message") or {})

    def _keep_other_fields(self, delta: dict[str, Any]) -> None:
        """Such as `annotations`: a client sends them back, and the request must cite them."""
        for name, value in delta.items():
            if value and name not in _FIELDS_READ and value not in self._other_fields[-4:]:
                with suppress(InvalidInput):
                    self._other_fields.append(clean_json(value, "the reply"))

    async def _note_latency(self, kind: str, text: str) -> None:
        if self._latency_ms is None:
            self._latency_ms = round((time.monotonic() - self._began) * 1000)

    def reply(self, client_left: bool) -> NewMessage:
        fields: dict[str, Any] = {"latency_ms": self._latency_ms}
        if self._other_fields:
            fields["data"] = {"other_fields": self._other_fields}
        text = self._stream.text
        if self.error:
            return NewMessage.of("assistant", text, status="failed", error=self.error, **fields)
        if client_left and not (self.finished or self.ended):
            return NewMessage.of("assistant", text, status="interrupted", **fields)
        try:
            completion = self._stream.completion(self.ended)
        except ProviderError as error:
            return NewMessage.of("assistant", text, status="failed", error=str(error), **fields)
        fields.update(reason=completion.reason, usage=completion.usage)
        return NewMessage.of("assistant", simplest(completion.parts), **fields)

    def packed(self) -> str:
        return ResponseRecorded.text_for(bytes(self.raw), self._is_stream)


def response_bytes(response: ResponseRecorded) -> bytes:
    """The body that the provider sent, from the event that recorded it."""
    return response.body
