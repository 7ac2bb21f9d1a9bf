"""A provider's response as it passes: its bytes, and the reply that they add up to. No I/O."""

import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import orjson

from turnlog.adapters.providers.endpoint import MOST_STREAM_BYTES
from turnlog.adapters.recorder.request import ClientRequest
from turnlog.adapters.wire.streamed import Remarks
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import clean_json
from turnlog.engine.model.messages import NewMessage

_EVENT_END = re.compile(rb"\n\r?\n")
_DATA_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?data:(.*)", re.MULTILINE)


class ProviderResponse:
    """Call `begin`, `take` for each chunk, and `end`. What they do not give back is `held`, so
    that the reply can commit before the client sees its end.

    `status` is 0 until the provider responds. It `is_ended` once it is known to be whole.
    """

    def __init__(self, call: ClientRequest, provider: str) -> None:
        self.status, self.is_stream, self.is_ended = 0, False, False
        self.raw, self.held = bytearray(), bytearray()
        self.error: str | None = None
        self.chunks: list[str] = []
        self._provider, self._reader = provider, call.wire.reader(provider)
        self._asked_for_stream = bool(call.field("stream"))
        self._has_one_choice = call.field("n") in (None, 1)
        self._secrets: Iterable[str] = ()
        self._pending = bytearray()
        self._began = time.monotonic()
        self._latency_ms: int | None = None

    @property
    def remarks(self) -> Remarks:
        return self._reader.remarks

    @property
    def is_finished(self) -> bool:
        return self.is_ended or self._reader.is_finished

    @property
    def seconds(self) -> float:
        """Since the request was recorded."""
        return time.monotonic() - self._began

    def begin(self, status: int, content_type: str, secrets: Iterable[str]) -> None:
        """Wherever the response has one of the `secrets`, that is blanked."""
        self.status, self._secrets = status, secrets
        is_events = "text/event-stream" in content_type.lower()
        self.is_stream = 200 <= status < 300 and (
            is_events or (self._asked_for_stream and not content_type)
        )

    def take(self, chunk: bytes) -> bytes:
        """Returns what may pass now: whole events, so that no key slips through in two halves.

        Raises `ProviderError` if the response does not end.
        """
        searched = max(len(self._pending) - 3, 0)
        self._pending += chunk
        if len(self.raw) + len(self._pending) > MOST_STREAM_BYTES:
            raise ProviderError(f"the response from {self._provider} does not end")
        if not self.is_stream:
            return b""
        ends = [found.end() for found in _EVENT_END.finditer(self._pending, searched)]
        if not ends:
            return b""
        whole = bytes(self._pending[: ends[-1]])
        del self._pending[: ends[-1]]
        return b"".join([self._take_event(whole[start:end]) for start, end in pairwise([0, *ends])])

    def end(self) -> None:
        rest, self._pending = bytes(self._pending), bytearray()
        if self.is_stream:
            self.held += self._take_event(rest)
            return
        self.raw += (body := without_secrets(rest, self._secrets))
        self.held += body
        self.is_ended = True
        if 200 <= self.status < 300:
            self._take_json(body)
        else:
            # Not the provider's words, which may quote a message that is later purged.
            self.error = f"{self._provider} answered {self.status}"

    def break_off(self, error: str) -> bool:
        """The connection failed. Returns whether that cost any of the reply."""
        if not self.is_finished:
            self.error = error
        return not self.is_finished

    def _take_event(self, event: bytes) -> bytes:
        self.raw += (event := without_secrets(event, self._secrets))
        data = b"\n".join(_DATA_LINE.findall(event)).strip()
        if data == b"[DONE]":
            self.is_ended = True
        elif data:
            self._take_json(data)
        if self.held or self.is_ended or (self._reader.is_finished and self._has_one_choice):
            self.held += event
            return b""
        return event

    def _take_json(self, data: bytes) -> None:
        try:
            event = _loads(data)
        except (ValueError, RecursionError):
            return  # a keep-alive, or else the reply comes out unfinished
        if not isinstance(event, dict):
            return
        try:
            if event.get("error"):
                raise ProviderError("")
            deltas = self._reader.take(event)
        except (ProviderError, InvalidInput):
            self.error = f"{self._provider} sent an error, or what cannot be read as a reply"
            self.is_ended |= bool(event.get("error")) or "failed" in str(event.get("type"))
            return
        self.is_ended |= self._reader.is_ended
        if deltas and self._latency_ms is None:
            self._latency_ms = round(self.seconds * 1000)
        self.chunks += [text for kind, text in deltas if kind == "text"]

    def reply(self, client_left: bool) -> NewMessage:
        fields: dict[str, Any] = {"latency_ms": self._latency_ms, "observed": True}
        if self.remarks.other_fields:
            with suppress(InvalidInput):
                fields["data"] = {
                    "other_fields": clean_json(self.remarks.other_fields, "the reply")
                }
        text, error = "".join(self.chunks), self.error
        if client_left and not (error or self.is_finished):
            return NewMessage.of("assistant", text, status="interrupted", **fields)
        try:
            if error is None:
                return self._reader.completion(self.is_ended).message(**fields)
        except (ProviderError, ValueError) as unfinished:
            error = str(unfinished)
        return NewMessage.of("assistant", text, status="failed", error=error, **fields)


def _loads(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # which may only be half a surrogate pair
        return json.loads(data)


def without_secrets(data: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        data = data.replace(secret.encode(), b"***")
    return data
