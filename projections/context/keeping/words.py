"""Which of the user's own words stay. They are short, and hold the task, rules and facts."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from turnlog.engine.model.events import MessageAdded
from turnlog.projections.context.prose import FACT, is_mostly_prose

CLIPPED_TOKENS = 100
_LINE_TOKENS = 4
_SHARE_OF_ONE = 4
_RULE = re.compile(
    r"\b(?:never|always|must|do not|don't|from now on)\b"
    r"|不要|不准|不许|禁止|必须|务必|始终|永远|千万",
    re.IGNORECASE,
)
_CHARS_READ = 1_000


class Words(NamedTuple):
    """The seqs of the messages that stay, and of those among them that are cut short."""

    seqs: tuple[int, ...]
    clipped: tuple[int, ...]
    tokens: int


def words_within(
    before: Sequence[MessageAdded],
    clipped: Collection[int],
    leaving: Sequence[MessageAdded],
    room: int,
    after_thinning: int,
) -> Words:
    """All stay while they fit the `room`, so that the prefix only grows. Then those that are worth
    least for their size are cut short or dropped, until `after_thinning` tokens are left."""
    messages = [*before, *leaving]
    cut = {*clipped, *(message.seq for message in leaving if _is_bulk(message, room))}
    sizes = {message.seq: _size(message, message.seq in cut) for message in messages}
    total = sum(sizes.values())
    if total > room:
        worths = _worths(messages)
        queue = [(worths[seq] / (size + 20), seq) for seq, size in sizes.items()]
        heapify(queue)
        while total > after_thinning:
            _, seq = heappop(queue)
            total -= (size := sizes.pop(seq))
            if size > 2 * CLIPPED_TOKENS:
                cut.add(seq)
                sizes[seq] = CLIPPED_TOKENS + _LINE_TOKENS
                total += sizes[seq]
                heappush(queue, (worths[seq] / (sizes[seq] + 20), seq))
    return Words(tuple(sorted(sizes)), tuple(sorted(cut & sizes.keys())), total)


def _size(message: MessageAdded, is_clipped: bool) -> int:
    tokens = min(message.tokens, CLIPPED_TOKENS) if is_clipped else message.tokens
    return tokens + _LINE_TOKENS * (1 + bool(message.speaker) + bool(message.member))


def _is_bulk(message: MessageAdded, room: int) -> bool:
    """Whether it is huge, or a paste. The request in one is as a rule at its start or its end."""
    if message.tokens <= 2 * CLIPPED_TOKENS:
        return False
    return message.tokens > room // _SHARE_OF_ONE or not is_mostly_prose(message.text)


def _worths(messages: Sequence[MessageAdded]) -> dict[int, float]:
    """Age is counted in a member's own messages, so one who talks a lot pushes out no one else."""
    worths: dict[int, float] = {}
    ages: Counter[str | None] = Counter()
    first = {message.member: message.seq for message in reversed(messages)}
    said_later: set[tuple[str | None, str]] = set()
    for message in reversed(messages):
        member, text = message.member, message.text[:_CHARS_READ]
        ages[member] += 1
        worth = (1 + min(len(FACT.findall(text)), 3) / 2) / ages[member] ** 0.25
        if message.seq == first[member]:
            worth *= 16
        elif _RULE.search(text) and message.tokens <= 2 * CLIPPED_TOKENS:
            worth *= 4
        worths[message.seq] = 0 if (member, text) in said_later else worth
        said_later.add((member, text))
    return worths
