"""A reader's place in a turn, which is what an SSE event's id holds.

The server that runs a turn has its updates as they came, and any other has only the log, where
text is cut elsewhere and citations come last. So a place is not one number. It is a count of each
kind of update, with text counted in characters, and means the same to both.
"""

import re
from collections import Counter

from turnlog import InvalidInput, Update
from turnlog.engine.turn.updates import ENDINGS

_KINDS = ("begin", "text", "reasoning", "citation", "tool_call", "tool_result", "notice", "ending")
_ID = re.compile(rf"[0-9]{{1,16}}(\.[0-9]{{1,16}}){{{len(_KINDS)}}}")


class Cursor:
    def __init__(self, turn: int, last_event_id: str | None = None) -> None:
        self.turn = turn
        self._met: Counter[str] = Counter()
        self._given: Counter[str] = Counter()
        if last_event_id:
            if not (_ID.fullmatch(last_event_id) and last_event_id.startswith(f"{turn}.")):
                raise InvalidInput(f"Last-Event-ID must be the id of an event of turn {turn}")
            counts = map(int, last_event_id.split(".")[1:])
            self._given.update(dict(zip(_KINDS, counts, strict=True)))

    @property
    def event_id(self) -> str:
        return ".".join(map(str, [self.turn, *(self._given[kind] for kind in _KINDS)]))

    @property
    def at_end(self) -> bool:
        return bool(self._given["ending"])

    def advance(self, update: Update) -> Update | None:
        """Takes each of a turn's updates, from its first. Returns what of it the reader lacks."""
        kind = "ending" if update.type in ENDINGS else update.type
        self._met[kind] += len(update.text) if kind == "text" else 1
        lacking = self._met[kind] - self._given[kind]
        if lacking <= 0:
            return None
        self._given[kind] = self._met[kind]
        return update._replace(text=update.text[-lacking:]) if kind == "text" else update
