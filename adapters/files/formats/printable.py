"""An export may be printed, now or later, so no character in it may act on a terminal."""

import re
from typing import Any

import orjson

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def json_bytes(value: Any) -> bytes:
    """It reads back the same: JSON has an escape for each of them."""
    data = orjson.dumps(value, default=lambda model: model.model_dump(exclude_none=True))
    if data.isascii() and b"\x7f" not in data:
        return data
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


def text_bytes(text: str) -> bytes:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")).encode()
