"""A provider's response as it passes: its bytes, and the reply that they add up to."""

import json
import re
import time
from contextlib import suppress
from typing import Any

from turnlog.adapters.providers.models import ChatModel
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.events import ResponseRecorded
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import clean_json
from turnlog.engine.model.messages import NewMessage

_DATA_LINE = re.compile(rb"^data: ?(.*?)\r?$", re.MULTILINE)
_FIELDS_READ = frozenset(
    {"role", "content", "refusal", "tool_calls", "function_call", "extra_content"}
    | {"reasoning", "reasoning_content", "reasoning_details"}
)


class ProviderResponse:
    """`status` is 0 until the provider responds. `finished` is set once the first choice has its
    finish reason, and `ended` once the response is known to be whole."""

    def __init__(self, model: ChatModel) -> None:
        self.status, self.finished, self.ended = 0, False, False
        self.raw = bytearray()
        self.error: str | None = None
        self._provider, self._is_stream = model.provider, False
        self._stream = model.reader()
        self._other_fields: list[Any] = []
        self._began = time.monotonic()
        self._latency_ms: int | None = None

    def take_body(self, body: bytes) -> None:
        self.raw += body
        self.ended = True
        if 200 <= self.status < 300:
            self._take_json(body)
        else:
            # Not the provider's words, which may quote a message that is later purged.
            self.error = f"{self._provider} answered {self.status}"

    def take_event(self, event: bytes) -> None:
        """One server-sent event."""
        self.raw += event
        self._is_stream = True
        data = b"\n".join(_DATA_LINE.findall(event.removeprefix(b"\xef\xbb\xbf"))).strip()
        if data == b"[DONE]":
            self.ended = True
        elif data:
            self._take_json(data)

    def _take_json(self, data: bytes) -> None:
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
            if self._stream.take(chunk) and self._latency_ms is None:
                self._latency_ms = round((time.monotonic() - self._began) * 1000)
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
        return completion.message(**fields)

    def packed(self) -> str:
        return ResponseRecorded.text_for(bytes(self.raw), self._is_stream)


def response_bytes(response: ResponseRecorded) -> bytes:
    """The body that the provider sent, from the event that recorded it."""
    return response.body
