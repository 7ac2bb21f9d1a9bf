"""Which of the user's own words stay. They are short, and hold the task, rules and facts."""

import re
from collections import Counter as Tally
from collections.abc import Collection, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.tokens import Counter
from turnlog.projections.context.entry import tokens_of
from turnlog.projections.context.prose import FACT, is_mostly_prose
from turnlog.projections.context.rules.kept import CLIPPED_TOKENS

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
    count: Counter,
) -> Words:
    """All stay while they fit the `room`, so that the prefix only grows. Then those that are worth
    least for their size are cut short or dropped, until `after_thinning` tokens are left."""
    messages = [*before, *leaving]
    cut = {*clipped, *(message.seq for message in leaving if _is_bulk(message, room, count))}
    sizes = {message.seq: _size(message, message.seq in cut, count) for message in messages}
    total = sum(sizes.values())
    if total > room:
        worths, by_seq = _worths(messages), {message.seq: message for message in messages}
        queue = [(worths[seq] / (size + 20), seq) for seq, size in sizes.items()]
        heapify(queue)
        while total > after_thinning:
            _, seq = heappop(queue)
            total -= (size := sizes.pop(seq))
            if size > 2 * CLIPPED_TOKENS:
                cut.add(seq)
                sizes[seq] = _size(by_seq[seq], True, count)
                total += sizes[seq]
                heappush(queue, (worths[seq] / (sizes[seq] + 20), seq))
    return Words(tuple(sorted(sizes)), tuple(sorted(cut & sizes.keys())), total)


def _size(message: MessageAdded, is_clipped: bool, count: Counter) -> int:
    tokens = tokens_of(message, count)
    label = count(f"\n[{message.speaker or message.role}{message.member or ''}]: ")
    return label + (min(tokens, CLIPPED_TOKENS) if is_clipped else tokens)


def _is_bulk(message: MessageAdded, room: int, count: Counter) -> bool:
    """Whether it is huge, or a paste. The request in one is as a rule at its start or its end."""
    if (tokens := tokens_of(message, count)) <= 2 * CLIPPED_TOKENS:
        return False
    return tokens > room // _SHARE_OF_ONE or not is_mostly_prose(message.text)


def _worths(messages: Sequence[MessageAdded]) -> dict[int, float]:
    """Age is counted in a member's own messages, so one who talks a lot pushes out no one else."""
    worths: dict[int, float] = {}
    ages: Tally[str | None] = Tally()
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
