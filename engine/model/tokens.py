"""Counting tokens without a tokenizer.

The estimate is a linear fit, against o200k, of how many bytes of each class a text has and how
often some classes meet. `benchmarks/fit_tokens.py` makes the weights.
"""

from collections.abc import Callable
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Protocol
from zlib import adler32

from turnlog.engine.model.media import Attachment, attachment_tokens
from turnlog.engine.model.parts import (
    Content,
    FilePart,
    ImagePart,
    Opaque,
    Reasoning,
    TextPart,
    ToolCall,
    ToolResult,
    parts_of,
    result_of,
)

Counter = Callable[[str], int]

MESSAGE_TOKENS = 4
"""What a chat template spends on one message's role and delimiters."""
CALL_TOKENS = 8
_OPAQUE_CHARS_PER_TOKEN = 6

BYTE_CLASSES: dict[str, bytes] = {
    "rare letter": b"jkqxz",
    "letter": bytes(set(ascii_lowercase.encode()) - set(b"jkqxzehoty")),
    "english letter": b"ehoty",
    "capital": ascii_uppercase.encode(),
    "digit": digits.encode(),
    "space": b" ",
    "line break": b"\n\r\t",
    "prose mark": b".,!?'",
    "quote": b'"',
    "symbol": b"#$%&()*+-/:;<=>@[\\]^_`{|}~",
    "control": bytes({*range(32), 127} - set(b"\n\r\t")),
    # The first byte of a character in UTF-8 tells its script.
    "accented": bytes(range(0xC2, 0xCE)),
    "greek, cyrillic": bytes(range(0xCE, 0xD4)),
    "hebrew, arabic": bytes(range(0xD4, 0xE0)),
    "indic, thai": b"\xe0",
    "other sign": b"\xe1\xe2\xee\xef",
    "kana": b"\xe3",
    "han": bytes(range(0xE4, 0xEA)),
    "hangul": bytes(range(0xEA, 0xEE)),
    "emoji": bytes(range(0xF0, 0xF8)),
}
PAIRS = (b" a", b"a0", b"aA", b" 0", b"  ")
"""Over a text reduced to lower case (a), capitals (A), digits (0), spaces and the rest (.)."""

_SIXTY_FOURTHS = {
    "rare letter": 40,
    "letter": 5,
    "english letter": 5,
    "capital": 23,
    "digit": 32,
    "space": 18,
    "line break": 14,
    "prose mark": 56,
    "quote": 32,
    "symbol": 52,
    "control": 64,
    "accented": 157,
    "greek, cyrillic": 14,
    "hebrew, arabic": 19,
    "indic, thai": 24,
    "other sign": 36,
    "kana": 46,
    "han": 51,
    "hangul": 45,
    "emoji": 121,
}
_MOST_BYTES_FOR_ADLER = 65_519 // max(_SIXTY_FOURTHS.values())
_PAIR_WEIGHTS = (23, 94, 98, 77, -13)


def _table(values: dict[bytes, int], default: int) -> bytes:
    by_byte = {byte: value for members, value in values.items() for byte in members}
    return bytes(by_byte.get(byte, default) for byte in range(256))


_WEIGHTS = _table({BYTE_CLASSES[name]: weight for name, weight in _SIXTY_FOURTHS.items()}, 0)
SHAPES = _table(
    {
        ascii_lowercase.encode(): ord("a"),
        ascii_uppercase.encode(): ord("A"),
        digits.encode(): ord("0"),
        b" ": ord(" "),
    },
    ord("."),
)
_WEIGHTED_PAIRS = tuple(zip(PAIRS, _PAIR_WEIGHTS, strict=True))


class Counted(Protocol):
    """A message, recorded or new."""

    @property
    def content(self) -> Content: ...

    @property
    def tokens(self) -> int: ...


def estimate(text: str) -> int:
    """About how many tokens a current model sees in the text."""
    data = text.encode()
    weights, count = data.translate(_WEIGHTS), data.translate(SHAPES).count
    # Adler-32's low half is 1 + the sum of the bytes, and far quicker, until that overflows.
    total = (adler32(weights) & 0xFFFF) - 1 if len(data) <= _MOST_BYTES_FOR_ADLER else sum(weights)
    for pair, weight in _WEIGHTED_PAIRS:
        total += weight * count(pair)
    return max((total + 32) // 64, (len(data) + 63) // 64)


def count_content(content: Content, count: Counter) -> int:
    """The tokens of what can be sent of a message."""
    attached = attachments_of(content)
    return count_words(content, count) + (sum(map(attachment_tokens, attached)) if attached else 0)


def count_words(content: Content, count: Counter) -> int:
    """The same, without its attachments."""
    if isinstance(content, str):
        return count(content)
    total = 0
    for part in content:
        if isinstance(part, ToolCall):
            total += CALL_TOKENS + count(part.name) + count(part.arguments)
        elif isinstance(part, TextPart | ToolResult | FilePart):
            total += count(part.text or "")
        elif isinstance(part, Reasoning) and part.provider:
            total += count(part.text)
    return total


def attachments_of(content: Content) -> list[Attachment]:
    """Those that are sent as files. A tool's are not sent, and a text file goes as its text."""
    if isinstance(content, str) or result_of(content):
        return []
    return [
        part
        for part in content
        if isinstance(part, ImagePart) or (isinstance(part, FilePart) and part.text is None)
    ]


def tokens_attached(message: Counted) -> int:
    """As they were counted when it was added, since reading a file again is slow."""
    if not attachments_of(message.content):
        return 0
    return max(message.tokens - count_words(message.content, estimate), 0)


def unsure_tokens(message: Counted) -> int:
    """Those that a provider may count very differently, or not at all: attachments, reasoning."""
    total = tokens_attached(message)
    for part in parts_of(message.content):
        if isinstance(part, Reasoning) and part.provider:
            total += estimate(part.text)
        elif isinstance(part, Opaque):
            total += len(part.data) // _OPAQUE_CHARS_PER_TOKEN
    return total
