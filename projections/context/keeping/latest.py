"""Which old steps stay whole: the newest, and above all the newest reading of each file."""

from collections.abc import Sequence

from turnlog.engine.model.tokens import Counter
from turnlog.projections.context.step import Step

_TOKENS_THAT_A_STUB_HOLDS = 60
_READING_LASTS_LONGER = 3


def latest_within(
    old: Sequence[Step], recent: Sequence[Step], room: int, count: Counter
) -> list[Step]:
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
        if _TOKENS_THAT_A_STUB_HOLDS < (tokens := old[n].tokens(count)) <= room:
            room -= tokens
            chosen.append(n)
    return [old[n] for n in sorted(chosen)]
