"""Parsing a JSON body, most of which has been seen before.

A client resends its tools and its history on every call. Each long value is kept with its bytes and
with the value that followed it last time, so that checking a guess takes the place of parsing. A
history that starts as a recent one did is checked all at once.
"""

import json
import re
from typing import Any, NoReturn

import orjson

from turnlog.engine.model.errors import InvalidInput, LimitExceeded
from turnlog.engine.model.limits import MAX_NESTING, clean_text

_MOST_BYTES_KEPT = 16 * 2**20
_BYTES_A_VALUE_COSTS = 400
_MOST_LISTINGS = 32
_VALUES_THAT_MAY_CHANGE = 6
_SPACE = "[ \t\n\r]*"
_NOTHING = re.compile("")
_OPENING = re.compile(rf"(?:\xef\xbb\xbf)?{_SPACE}\{{{_SPACE}")
_COLON = re.compile(rf"{_SPACE}:{_SPACE}")
_BRACKET = re.compile(rf"\[{_SPACE}")
_COMMA = re.compile(rf"{_SPACE},{_SPACE}")
_END_OF_LIST = re.compile(rf"{_SPACE}\]")
_END_OF_BODY = re.compile(rf"{_SPACE}\}}{_SPACE}\Z")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


# Not orjson, which rounds a huge integer and refuses half a surrogate pair.
_decode = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode


class Value:
    """One JSON value. `parsed` must not be changed, since the next call gets it too.

    Whoever reads it as an `element` or a `prompt`, counts its `tokens` or has it `written` again
    keeps the result here.
    """

    __slots__ = ("element", "following", "parsed", "prompt", "spelled", "tokens", "written")

    def __init__(self, parsed: Any, spelled: str = "") -> None:
        self.parsed, self.spelled = parsed, spelled
        self.following: Value | None = None
        self.element: Any = None
        self.prompt: Any = None
        self.written: Any = None
        self.tokens = 0


class Listing:
    """An array's `values`, as they stand in `text` from `start` on, each up to one of the `ends`.

    Whoever reads them keeps the result in `read`. The first `shared` values are those of an earlier
    listing, of which `read_before` was read.
    """

    __slots__ = ("ends", "read", "read_before", "shared", "start", "text", "values")

    def __init__(self, text: bytes, start: int) -> None:
        self.text, self.start, self.shared = text, start, 0
        self.values: list[Value] = []
        self.ends: list[int] = []
        self.read: Any = None
        self.read_before: Any = None

    def continue_from(self, earlier: "Listing") -> bool:
        """Take its values, but for a few at its end, if this array starts with them."""
        old, ends = memoryview(earlier.text)[earlier.start :], earlier.ends
        for count in range(len(ends), max(len(ends) - _VALUES_THAT_MAY_CHANGE, 1), -1):
            last, end = ends[count - 2 : count]
            if self.text.startswith(old[last:end], self.start + last):
                if not self.text.startswith(old[:last], self.start):
                    return False
                self.values, self.ends = earlier.values[:count], ends[:count]
                self.shared, self.read_before = count, earlier.read
                return True
        return False


Members = dict[str, Value | Listing]


class Scanner:
    """Threads may share one, since the worst that they can do is spoil each other's guesses."""

    def __init__(self) -> None:
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._seen: dict[str, Value] = {}
        self._bytes = 0
        self._listings: list[Listing] = []

    def members(self, body: bytes, listed: str) -> Members:
        """Those of an object. The one named `listed` comes item by item, if it is an array.

        Raises `InvalidInput`.
        """
        if self._bytes > _MOST_BYTES_KEPT:
            self._start_afresh()
        try:
            # As Latin-1, so that the bytes that are only compared need not be decoded.
            return self._members(body, body.decode("latin-1"), listed)
        except InvalidInput:
            raise
        except (ValueError, RecursionError):
            raise InvalidInput("the body is not a JSON object in UTF-8") from None

    def _members(self, body: bytes, text: str, listed: str) -> Members:
        members: Members = {}
        at, last = _past(_OPENING, text, 0), Value(None)
        while True:
            name, at = self._value(text, at, last)
            if not isinstance(name.parsed, str):
                raise ValueError(name)
            at = _past(_COLON, text, at)
            if name.parsed == listed and text.startswith("[", at):
                members[listed] = listing = Listing(body, _past(_BRACKET, text, at))
                at = self._fill(listing, text, name)
                last = Value(None)
            else:
                last, at = self._value(text, at, name)
                members[name.parsed] = last
            if _END_OF_BODY.match(text, at):
                return members
            at = _past(_COMMA, text, at)

    def _fill(self, listing: Listing, text: str, name: Value) -> int:
        """Returns where the array ends."""
        at = listing.start
        if text.startswith("]", at):
            return at + 1
        earlier = next(filter(listing.continue_from, self._listings), None)
        values, ends = listing.values, listing.ends
        at += ends[-1] if ends else 0
        while comma := _COMMA.match(text, at) if values else _NOTHING.match(text, at):
            value, at = self._value(text, comma.end(), values[-1] if values else name)
            values.append(value)
            ends.append(at - listing.start)
        end = _past(_END_OF_LIST, text, at)
        self._keep(listing, earlier)
        return end

    def _keep(self, listing: Listing, in_place_of: Listing | None) -> None:
        kept, room = [], _MOST_BYTES_KEPT
        for found in (listing, *self._listings[:_MOST_LISTINGS]):
            if found is not in_place_of and (room := room - len(found.text)) > 0:
                kept.append(found)
        self._listings = kept

    def _value(self, text: str, at: int, before: Value) -> tuple[Value, int]:
        guess = before.following
        if guess and text.startswith(guess.spelled, at):
            return guess, at + len(guess.spelled)
        parsed, end = _decode(text, at)
        spelled = text[at:end]
        if not isinstance(parsed, dict | list | str):  # its spelling could be the start of another
            return Value(parsed), end
        value = self._seen.get(spelled)
        if value is None:
            if not spelled.isascii():
                parsed, _ = _decode(spelled.encode("latin-1").decode(errors="surrogatepass"))
            value = self._seen[spelled] = Value(_sendable(parsed), spelled)
            self._bytes += len(spelled) + _BYTES_A_VALUE_COSTS
        before.following = value
        return value, end


def _past(pattern: re.Pattern[str], text: str, at: int) -> int:
    if found := pattern.match(text, at):
        return found.end()
    raise ValueError(at)


def _sendable(parsed: Any) -> Any:
    """With half a surrogate pair replaced."""
    try:
        orjson.dumps([[[[parsed]]]])  # with room for the nesting that a recipe adds
    except orjson.JSONEncodeError:
        return _mended(parsed, 0)
    return parsed


def _mended(value: Any, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise LimitExceeded(f"the body is nested more than {MAX_NESTING} deep")
    if isinstance(value, dict):
        return {clean_text(name): _mended(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_mended(item, depth + 1) for item in value]
    return clean_text(value) if isinstance(value, str) else value


def exact(value: Any) -> Any:
    """A value that orjson can write, even if it has an integer of over 64 bits."""
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        return orjson.Fragment(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    return value
