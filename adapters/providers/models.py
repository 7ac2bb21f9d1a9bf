"""A model is a wire format and an endpoint."""

from turnlog.adapters.providers.endpoint import Endpoint
from turnlog.adapters.wire.anthropic_messages.reply import AnthropicReader
from turnlog.adapters.wire.anthropic_messages.request import AnthropicFormat
from turnlog.adapters.wire.chat_completions.reply import ChatReader
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.engine.request.ports import Completion, Emit

# The newer version refuses `temperature`, which callers still pass.
_ANTHROPIC_VERSION = "2023-06-01"


class ChatModel(ChatFormat):
    def __init__(self, model: str, endpoint: Endpoint) -> None:
        super().__init__(endpoint.provider, model, endpoint.host)
        self.endpoint = endpoint

    async def send(self, body: bytes, emit: Emit) -> Completion:
        reader = ChatReader(self.provider, self.is_deepseek)
        endpoint = self.endpoint
        return await endpoint.post("/chat/completions", body, endpoint.bearer, reader, emit)


class AnthropicModel(AnthropicFormat):
    def __init__(self, model: str, endpoint: Endpoint) -> None:
        super().__init__(model)
        self.endpoint = endpoint

    async def send(self, body: bytes, emit: Emit) -> Completion:
        key = {"x-api-key": self.endpoint.key} if self.endpoint.key else {}
        headers = {"anthropic-version": _ANTHROPIC_VERSION, **key}
        return await self.endpoint.post("/v1/messages", body, headers, AnthropicReader(), emit)
