"""JSON values from a text of any length, through a window that moves along it.

The standard library does the parsing. Unlike the streaming parsers it takes half an emoji, as chat
logs have them, and it can start again after a broken record.
"""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

from turnlog.adapters.files.formats.spool import Spool
from turnlog.engine.model.errors import InvalidInput, LimitExceeded
from turnlog.engine.model.limits import MAX_NESTING

MAX_RECORD_CHARS = 64 * 2**20
MAX_RECORD_NESTING = 2 * MAX_NESTING  # room for the deepest metadata, inside its conversation

_WINDOW = 2**20
_LONGEST_TOKEN = 32
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_decode = json.JSONDecoder(strict=False).raw_decode


class _PastTheWindow(Exception):
    pass


class Scanner:
    """What cannot be read raises `InvalidInput`, and leaves the scanner at that value's start."""

    def __init__(self, read: Callable[[int], str]) -> None:
        self._read, self._text, self._at = read, "", 0
        self._ended = False
        self._line, self._counted = 1, 0
        self._size = 0  # of the value that was read last

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if self._ended:
                return ""
            self._fill(_WINDOW)
        self._at = found.start()
        return found[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def record(self, lists: Collection[str]) -> Any:
        """The next value. If it is long, it or its members named in `lists` come as spools."""
        if len(self._text) - self._at < _WINDOW:
            self._fill(2 * _WINDOW)
        try:
            return self._parse()
        except _PastTheWindow:
            if self.take("{"):
                return self._members(lists)
            return self._items() if self.take("[") else self._whole()

    def skip_to(self, start: re.Pattern[str]) -> bool:
        """Move on to the next match, if there is one."""
        while not (found := start.search(self._text, self._at)):
            if self._ended:
                self._at = len(self._text)
                return False
            self._at = max(self._at, len(self._text) - _LONGEST_TOKEN)
            self._fill(_WINDOW)
        self._at = found.end()
        return True

    def indentation(self) -> str | None:
        """What precedes the next value on its line, if that is only white space."""
        _, newline, before = self._text[max(0, self._at - 16) : self._at].rpartition("\n")
        return before if newline and not before.strip() else None

    def _members(self, lists: Collection[str]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        held = 0
        while not self._closes("}", bool(members)):
            name = self._whole()
            held += self._size
            if not (isinstance(name, str) and self.take(":")):
                raise self._broken("Expecting a name and ':'", self._at)
            if name in lists and self.take("["):
                members[name] = self._items()
            else:
                members[name] = self._whole()
                held += self._size
            if held > MAX_RECORD_CHARS:
                raise _too_long()
        return members

    def _items(self) -> Spool[Any]:
        items: Spool[Any] = Spool()
        while not self._closes("]", bool(items)):
            items.append(self._whole(), self._size)
        return items

    def _closes(self, bracket: str, needs_comma: bool) -> bool:
        if self.take(bracket):
            return True
        if needs_comma and not self.take(","):
            raise self._broken("Expecting ',' delimiter", self._at)
        return False

    def _whole(self) -> Any:
        self.peek()
        while True:
            try:
                return self._parse()
            except _PastTheWindow:
                held = len(self._text) - self._at
                if held > MAX_RECORD_CHARS:
                    raise _too_long() from None
                self._fill(min(max(4 * held, _WINDOW), MAX_RECORD_CHARS + _LONGEST_TOKEN))

    def _parse(self) -> Any:
        text, start = self._text, self._at
        sure = len(text) if self._ended else len(text) - _LONGEST_TOKEN
        try:
            value, end = _decode(text, start)
        except json.JSONDecodeError as error:
            if not self._ended and (error.pos > sure or error.msg.startswith("Unterminated")):
                raise _PastTheWindow from None
            raise self._broken(error.msg.removesuffix(" at"), error.pos) from None
        except RecursionError:
            raise _too_deep() from None
        except ValueError:
            raise LimitExceeded("it holds a number with thousands of digits") from None
        if end > sure:  # a number may go on
            raise _PastTheWindow
        _check(text[start:end], value)
        self._at, self._size = end, end - start
        return value

    def _fill(self, wanted: int) -> None:
        if not self._ended:
            self._line, self._counted = self.line, 0
            rest = self._text[self._at :]
            more = self._read(max(wanted - len(rest), 1))
            self._text, self._at, self._ended = rest + more, 0, not more
            self._ended |= len(self._text) < wanted

    def _broken(self, problem: str, at: int) -> InvalidInput:
        if self._ended and (problem.startswith("Unterminated") or at >= len(self._text)):
            return InvalidInput("it is not valid JSON: the file ends in the middle of it")
        line = self.line + self._text.count("\n", self._at, at)
        return InvalidInput(f"it is not valid JSON: {problem}, on line {line:,}")


def _check(text: str, value: Any) -> None:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:  # bytes that could not be decoded were kept as surrogates
            raise InvalidInput("it is not valid UTF-8; save the file as UTF-8") from None
    if text.count("[") + text.count("{") > MAX_RECORD_NESTING:
        level = [value] if type(value) in (dict, list) else []
        for _ in range(MAX_RECORD_NESTING):
            level = [
                inner
                for outer in level
                for inner in (outer.values() if type(outer) is dict else outer)
                if type(inner) is dict or type(inner) is list
            ]
            if not level:
                return
        raise _too_deep()


def _too_deep() -> LimitExceeded:
    return LimitExceeded(f"it is nested more than {MAX_RECORD_NESTING} deep")


def _too_long() -> LimitExceeded:
    return LimitExceeded(f"it is over the limit of {MAX_RECORD_CHARS:,} characters for a record")
