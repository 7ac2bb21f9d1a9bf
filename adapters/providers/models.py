"""A model is a wire format and an endpoint."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

from turnlog.adapters.providers.endpoint import Endpoint
from turnlog.adapters.wire.anthropic_messages.reply import AnthropicReader
from turnlog.adapters.wire.anthropic_messages.request import AnthropicFormat
from turnlog.adapters.wire.chat_completions.reply import ChatReader
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.adapters.wire.responses.params import ONLY_IN_CHAT
from turnlog.adapters.wire.responses.reply import ResponsesReader
from turnlog.adapters.wire.responses.request import ResponsesFormat
from turnlog.adapters.wire.sent import Wire
from turnlog.adapters.wire.streamed import ReplyReader
from turnlog.adapters.wire.think_tags import ThinkTags, without_think_tags
from turnlog.engine.model.failures import ProviderError
from turnlog.engine.request.ports import Completion, Emit, Format, Model

# The newer version refuses `temperature`, which callers still pass.
_ANTHROPIC_VERSION = "2023-06-01"


class HttpModel(Model):
    endpoint: Endpoint
    path: str

    @abstractmethod
    def reader(self) -> ReplyReader: ...

    def headers(self) -> Mapping[str, str]:
        return self.endpoint.bearer

    async def send(self, body: bytes, emit: Emit, silence: float | None = None) -> Completion:
        tags, endpoint = ThinkTags(), self.endpoint

        async def emit_apart(kind: Literal["text", "reasoning"], text: str) -> None:
            is_plain = kind == "reasoning" or tags.is_past
            for delta in [(kind, text)] if is_plain else tags.take(text):
                await emit(*delta)

        try:
            completion = await endpoint.post(
                self.path, body, self.headers(), self.reader(), emit_apart, silence
            )
        except ProviderError as error:  # a reader's may quote the provider, which may echo the key
            error.args = (endpoint.redacted(str(error)),)
            raise
        for delta in tags.finish():
            await emit(*delta)
        return without_think_tags(completion)


class ChatModel(ChatFormat, HttpModel):
    path = "/chat/completions"

    def __init__(self, provider: str, model: str, endpoint: Endpoint) -> None:
        super().__init__(provider, model, endpoint.host)
        self.endpoint = endpoint

    def reader(self) -> ChatReader:
        return ChatReader(self.provider, self.wants_reasoning_back)

    def sibling(self, name: str) -> Model:
        return ChatModel(self.provider, name, self.endpoint)


class ResponsesModel(ResponsesFormat, HttpModel):
    """`chat` is the same model through Chat Completions. Unless Responses `was_asked_for`, that
    is used for a caller's own client, and for parameters that only it has."""

    path = "/responses"

    def __init__(self, provider: str, model: str, endpoint: Endpoint, was_asked_for: bool) -> None:
        super().__init__(provider, model)
        self.endpoint, self._was_asked_for = endpoint, was_asked_for
        self.chat = ChatModel(provider, model, endpoint)

    def reader(self) -> ResponsesReader:
        return ResponsesReader(self.endpoint.provider)

    def sibling(self, name: str) -> Model:
        return ResponsesModel(self.provider, name, self.endpoint, self._was_asked_for)

    def taking(self, params: Mapping[str, Any]) -> Model:
        needs_chat = any(params[name] is not None for name in params.keys() & ONLY_IN_CHAT)
        return self.chat if needs_chat and not self._was_asked_for else self

    @property
    def for_own_client(self) -> Format:
        return self if self._was_asked_for else self.chat


class AnthropicModel(AnthropicFormat, HttpModel):
    path = "/v1/messages"

    def __init__(self, model: str, endpoint: Endpoint) -> None:
        super().__init__(model)
        self.endpoint = endpoint

    def reader(self) -> AnthropicReader:
        return AnthropicReader()

    def headers(self) -> Mapping[str, str]:
        key = {"x-api-key": self.endpoint.key} if self.endpoint.key else {}
        return {"anthropic-version": _ANTHROPIC_VERSION, **key}

    def sibling(self, name: str) -> Model:
        return AnthropicModel(name, self.endpoint)


def in_format(model: Model | None, wire: Wire) -> HttpModel | None:
    """The same model at the same address, if that is of the kind that has this format."""
    if isinstance(model, AnthropicModel):
        return model if wire.provider == "anthropic" else None
    chat = model.chat if isinstance(model, ResponsesModel) else model
    if not isinstance(chat, ChatModel) or wire.provider == "anthropic":
        return None
    if wire.path == chat.path:
        return chat
    return ResponsesModel(chat.provider, chat.model or "", chat.endpoint, was_asked_for=True)
