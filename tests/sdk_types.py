"""Checking a request's body against the official SDKs' own types, with no unknown field."""

from functools import cache

from pydantic import TypeAdapter


@cache
def _adapter(format):
    if format == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif format == "openai-responses":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as Params,
        )
    else:
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as Params,
        )
    return TypeAdapter(list[Params], config={"arbitrary_types_allowed": True})


def _consumed(value):
    """The SDKs' lists are `Iterable`s, which pydantic checks only as they are read."""
    if isinstance(value, dict):
        return {name: _consumed(item) for name, item in value.items()}
    is_list = not isinstance(value, str) and hasattr(value, "__iter__")
    return [_consumed(item) for item in value] if is_list else value


def check(format, body):
    """Validation drops a field that the type lacks, so the two are equal only if there is none."""
    assert _consumed(_adapter(format).validate_python([body])) == [body]
