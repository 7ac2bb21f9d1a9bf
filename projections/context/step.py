"""One tool call with its result."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import ToolCall
from turnlog.engine.model.tokens import CALL_TOKENS, Counter
from turnlog.projections.context.entry import Entry, tokens_of

_PATH = re.compile(r'": ?"([^"\s]{1,300}\.[A-Za-z]\w{0,4})"')
_LOPSIDED = 3


class Step(NamedTuple):
    """`number` says which of the message's calls it is."""

    message: MessageAdded
    number: int
    result: MessageAdded

    @property
    def call(self) -> ToolCall:
        return self.message.tool_calls[self.number]

    def tokens(self, count: Counter) -> int:
        return 2 * CALL_TOKENS + count(self.call.arguments) + tokens_of(self.result, count)

    @property
    def file(self) -> str | None:
        found = _PATH.search(self.call.arguments)
        return found[1] if found else None

    @property
    def shows_file(self) -> bool:
        """Whether it reads a file or writes one. In an edit, call and result are of like size."""
        sizes = sorted((len(self.result.text), len(self.call.arguments)))
        return bool(self.file) and sizes[1] > _LOPSIDED * sizes[0]


def steps_of(entries: Iterable[Entry]) -> Iterator[Step]:
    for entry in entries:
        for number, result in enumerate(entry.results):
            if result:
                yield Step(entry.message, number, result)
