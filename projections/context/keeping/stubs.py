"""A line for each old call: what was called, whether it failed, and the names that it showed."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import orjson

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import ToolCall, result_of
from turnlog.projections.context.entry import Entry

_WORD = re.compile(r"[\w-]+(?:[./@][\w-]+)*", re.ASCII)
_IS_A_NAME = re.compile(
    r"^[A-Z\d-]*\d[A-Z\d-]*$"  # an id, such as HAT028 or a date
    r"|^[A-Za-z_].*(?:(?<=[^\W_])[_/]+[^\W_]|(?<=[a-z])[A-Z]|\d|\.[a-z]{1,4}$)"
)
_FOLDER = re.compile(r"[\w.~/-]*/(?=[\w.-]+)")
_PARTS = re.compile(r"\w+")
_ERROR = re.compile(r"(?im)^\W*(?:\w*error|\w*exception|fatal|failed)\b.*")
_CHARS_OF_A_THOUGHT = 80
_CHARS_OF_A_CALL = 160
_CHARS_OF_AN_ARGUMENT = 80
_CHARS_OF_A_RESULT = 80
_CHARS_READ = 60_000
_FEWEST_NAMES, _TOKENS_FOR_A_NAME = 12, 20


class StubWriter:
    """A name is given once: no stub repeats one that is in `shown`, or in a stub before it."""

    def __init__(self, shown: str, most_names: int) -> None:
        self._seen = set(_PARTS.findall(shown))
        self._folders = set(_FOLDER.findall(shown))
        self._most_names = most_names

    def stub(self, entry: Entry) -> str:
        """For a message with its calls and their results."""
        thought = self._start(entry.message.text, _CHARS_OF_A_THOUGHT)
        calls = [
            f"{self._call(call)} -> {self._result(result)}"
            for call, result in zip(entry.calls, entry.results, strict=True)
        ]
        return f"#{entry.seq} " + "\n  ".join([thought, *calls] if thought else calls)

    def _call(self, call: ToolCall) -> str:
        values = list(_values(call))
        shown = ", ".join(self._argument(value) for value in values[:3])
        whole = " ".join(values)
        start = self._start(f"{call.name}({shown})", _CHARS_OF_A_CALL)
        return start + self._names(" with ", whole, len(whole) // 4)

    def _argument(self, value: str) -> str:
        """A path is whole, but for a long folder that a stub has given before."""
        if not (folder := _FOLDER.match(value)) or " " in value:
            first, _, rest = value.strip().partition("\n")
            is_cut = rest or len(first) > _CHARS_OF_AN_ARGUMENT
            return first[:_CHARS_OF_AN_ARGUMENT] + "…" * bool(is_cut)
        if folder[0] in self._folders and folder[0].count("/") > 2:
            return "…/" + "/".join(value.split("/")[-2:])
        self._folders.add(folder[0])
        return value

    def _result(self, result: MessageAdded | None) -> str:
        if result is None:
            return "no result"
        part, text = result_of(result.content), result.text
        has_failed = bool(_ERROR.match(text)) or (part is not None and part.outcome != "ok")
        outcome = f"#{result.seq} {'FAILED' if has_failed else 'returned'}"
        if len(text) <= _CHARS_OF_A_RESULT:
            return f"{outcome}: {self._start(text, _CHARS_OF_A_RESULT) or '(nothing)'}"
        error = _ERROR.search(text, max(len(text) - _CHARS_READ, 0))
        said = error[0] if error else text if has_failed else ""
        quote = f" ({self._start(said, _CHARS_OF_A_RESULT)})" if said else ""
        size = f"{len(text):,} chars{quote}"
        return f"{outcome} {size}{self._names(', naming ', text, result.tokens)}"

    def _start(self, text: str, chars: int) -> str:
        """On one line, so that it cannot pass for another stub."""
        start = " ".join(text[: 4 * chars].split())
        start = start if len(start) <= chars else f"{start[:chars]}…"
        self._seen.update(_PARTS.findall(start))
        return start

    def _names(self, lead: str, text: str, tokens: int) -> str:
        most = min(_FEWEST_NAMES + tokens // _TOKENS_FOR_A_NAME, self._most_names)
        names = " ".join(islice(self._new_names(text[:_CHARS_READ]), most))
        return lead + names if names else ""

    def _new_names(self, text: str) -> Iterator[str]:
        """Paths, ids and identifiers, those that the text has most often first."""
        for word, _ in Counter(_WORD.findall(text)).most_common():
            if 4 <= len(word) <= 100 and _IS_A_NAME.search(word):
                parts = _PARTS.findall(word)
                telling = [part for part in parts if _IS_A_NAME.search(part)] or parts
                if not self._seen.issuperset(telling):
                    self._seen.update(parts)
                    yield word


def _values(call: ToolCall) -> Iterator[str]:
    """Its arguments, without their names."""
    try:
        waiting: list[Any] = [orjson.loads(call.arguments)]
    except orjson.JSONDecodeError:
        waiting = [call.arguments]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        else:
            yield str(value)
