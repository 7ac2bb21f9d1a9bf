"""Reading a Messages request."""

import orjson

from turnlog.adapters.wire.anthropic_messages import messages
from turnlog.adapters.wire.anthropic_messages.reply import AnthropicReader
from turnlog.adapters.wire.anthropic_messages.request import AnthropicFormat
from turnlog.adapters.wire.sent import Wire
from turnlog.adapters.wire.values import without_cache_marks

_ERROR_EVENT = b'event: error\ndata: {"type":"error","error":%b}\n\n'

ANTHROPIC_MESSAGES = Wire(
    provider="anthropic",
    path="/v1/messages",
    history="messages",
    prompt="system",
    read_element=lambda message: messages.read(without_cache_marks(message)),
    format=lambda provider, model, host: AnthropicFormat(model),
    reader=lambda provider: AnthropicReader(),
    error_event=lambda error: _ERROR_EVENT % orjson.dumps(error),
)
