"""Which old steps stay whole: the newest, and above all the newest reading of each file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import ToolCall
from turnlog.engine.model.tokens import CALL_TOKENS, estimate
from turnlog.projections.context.entry import Entry

_PATH = re.compile(r'": ?"([^"\s]{1,300}\.[A-Za-z]\w{0,4})"')
_TOKENS_THAT_A_STUB_HOLDS = 60
_READING_LASTS_LONGER = 3
_LOPSIDED = 3


class Step(NamedTuple):
    """One call of a message, with its result."""

    message: MessageAdded
    number: int
    result: MessageAdded

    @property
    def call(self) -> ToolCall:
        return self.message.tool_calls[self.number]

    @property
    def tokens(self) -> int:
        return 2 * CALL_TOKENS + estimate(self.call.arguments) + self.result.tokens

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


def latest_within(old: Sequence[Step], recent: Sequence[Step], room: int) -> list[Step]:
    """Of the `old` steps, in their order. One that a later step has made again is out of date."""
    steps = [*old, *recent]
    last_named = {step.file: n for n, step in enumerate(steps)}
    last_made = {(step.call.name, step.call.arguments): n for n, step in enumerate(steps)}
    last_read = {step.file: n for n, step in enumerate(steps) if step.shows_file}

    def age(n: int) -> float:
        if last_read.get(old[n].file) == n:
            return (len(steps) - last_named[old[n].file]) / _READING_LASTS_LONGER
        return len(steps) - n

    chosen = []
    for n in sorted((n for n in last_made.values() if n < len(old)), key=lambda n: (age(n), -n)):
        if _TOKENS_THAT_A_STUB_HOLDS < (tokens := old[n].tokens) <= room:
            room -= tokens
            chosen.append(n)
    return [old[n] for n in sorted(chosen)]
