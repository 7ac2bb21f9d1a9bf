"""A tool call as every provider will take it back, whatever the model wrote."""

import re

import orjson

from turnlog.engine.model.parts import ToolCall
from turnlog.engine.request.text import Text
from turnlog.projections.context.wording import cited_arguments

VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64


def valid_name(call: ToolCall) -> str:
    return _NOT_IN_A_NAME.sub("_", call.name[:_LONGEST_NAME]) or "unnamed"


def has_valid_arguments(call: ToolCall) -> bool:
    try:
        return isinstance(orjson.loads(call.arguments.strip() or "{}"), dict)
    except orjson.JSONDecodeError:
        return False


def valid_arguments(seq: int, number: int, call: ToolCall) -> Text:
    """Servers parse old arguments. What is not a JSON object, as when it was cut off, goes inside
    one as a string."""
    arguments = cited_arguments(seq, number, call)
    if has_valid_arguments(call):
        return arguments
    return Text('{"arguments":', arguments.as_json_string(), "}")
