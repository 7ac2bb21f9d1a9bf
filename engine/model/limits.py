"""The stated limits, and the checks that input passes before it can become an event."""

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from turnlog.engine.model.errors import InvalidInput, LimitExceeded

MAX_MESSAGE_CHARS = 32 * 2**20
MAX_PARTS = 1_000
MAX_NESTING = 64
MAX_JSON_VALUES = 1_000_000
MAX_NAME_CHARS = 512
MAX_REPLY_CHARS = 4 * 2**20
MAX_WAITING_TURNS = 1_000

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def clean_text(text: str, what: str = "the text") -> str:
    """The text with only what is not valid Unicode (half a surrogate pair) replaced."""
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be a string, not {type(text).__name__}")
    check_size(len(text), what)
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def check_size(chars: int, what: str) -> None:
    if chars > MAX_MESSAGE_CHARS:
        raise LimitExceeded(f"{what} has {chars:,} characters; the limit is {MAX_MESSAGE_CHARS:,}")


def clean_name(name: str, what: str) -> str:
    """An identifier: a conversation's id, a user, an idempotency key."""
    # Not mended as text is, or two different names would become one.
    if clean_text(name, what) != name:
        raise InvalidInput(f"{what} is not valid Unicode: {name!r:.80}")
    if len(name) > MAX_NAME_CHARS:
        raise LimitExceeded(f"{what} has {len(name):,} characters; the limit is {MAX_NAME_CHARS}")
    if not name.strip() or _CONTROL.search(name):
        raise InvalidInput(f"{what} must not be blank or hold control characters: {name!r}")
    return name


def clean_title(title: str) -> str:
    title = " ".join(clean_text(title, "the title").split())
    if not 0 < len(title) <= MAX_NAME_CHARS:
        raise InvalidInput(f"a title must have from 1 to {MAX_NAME_CHARS} characters")
    return title


def check_kind(value: Any, kind: Any, what: str, wanted: str) -> None:
    """For an argument that would otherwise fail far from the call that gave it."""
    if not isinstance(value, kind):
        raise InvalidInput(f"{what} must be {wanted}, not {type(value).__name__}")


def check_functions(**given: Any) -> None:
    """Each may also be None."""
    for name, value in given.items():
        if value is not None:
            check_kind(value, Callable, name, "a function")


def as_path(given: Any, what: str) -> str:
    """A file's path or a URL."""
    check_kind(given, str | bytes | os.PathLike, what, "a path")
    path = os.fsdecode(given)
    if not path or "\0" in path:
        raise InvalidInput(f"{what} must be a path, not {path!r:.80}")
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise InvalidInput(f"{what} cannot be the name of a file: {path!r:.80}") from None
    return path


def clean_json(value: Any, what: str) -> Any:
    """A copy of `value` that JSON stores and gives back unchanged."""
    values = chars = 0

    def clean(value: Any, depth: int) -> Any:
        nonlocal values, chars
        values += 1
        if depth > MAX_NESTING:
            raise LimitExceeded(f"{what} is nested more than {MAX_NESTING} deep")
        if values > MAX_JSON_VALUES:
            raise LimitExceeded(f"{what} holds more than {MAX_JSON_VALUES:,} values")
        if isinstance(value, str):
            check_size(chars := chars + len(value), what)
            return clean_text(value, what)
        if isinstance(value, dict | Mapping):
            return {
                clean_text(k, f"a key in {what}"): clean(v, depth + 1) for k, v in value.items()
            }
        if isinstance(value, list | tuple):
            return [clean(item, depth + 1) for item in value]
        return _scalar(value, what)

    return clean(value, 0)


def _scalar(value: Any, what: str) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInput(f"{what} holds {value}, which JSON cannot store")
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise InvalidInput(f"{what} holds an integer of over 64 bits; pass it as a string")
    if value is None or isinstance(value, int | float):
        return value
    raise InvalidInput(f"{what} holds a {type(value).__name__}, which JSON cannot store")


def clean_object(value: Any, what: str) -> dict[str, Any]:
    check_kind(value, Mapping, what, "a mapping")
    cleaned: dict[str, Any] = clean_json(value, what)
    return cleaned


def whole_number(value: Any, what: str) -> int:
    """A seq, a request's number or a limit."""
    if type(value) is not int or not 0 <= value < 2**62:
        hint = "; pass its .seq" if hasattr(value, "seq") else ""
        raise InvalidInput(f"{what} must be a whole number, 0 or more, not {value!r:.40}{hint}")
    return value


def whole_numbers(**given: Any) -> None:
    """Check the optional ones."""
    for name, value in given.items():
        if value is not None:
            whole_number(value, name)
