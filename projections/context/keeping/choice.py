"""From what was kept, and the history that leaves now, to what is kept next.

Each part only grows until it outgrows its share, and is then thinned by a good deal at once. So
most compactions leave the start of the context as it was.
"""

from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import still_visible
from turnlog.engine.model.events import HistoryKept, MessageAdded
from turnlog.engine.model.tokens import Counter
from turnlog.projections.context.entry import Entry
from turnlog.projections.context.keeping.latest import latest_within
from turnlog.projections.context.keeping.stubs import StubWriter
from turnlog.projections.context.keeping.words import words_within
from turnlog.projections.context.rules.kept import Shares, Stored, stored_before
from turnlog.projections.context.rules.window import entries_between
from turnlog.projections.context.step import steps_of

_LEFT_BY_THINNING = 0.75
_BUDGETS_READ, _MOST_TOKENS_READ = 40, 200_000
_FEWEST_TOKENS_OF_A_STUB = 30


class Keeping(NamedTuple):
    """The `event` to record. It `needs_summary` if it lets go of what no summary has read."""

    event: HistoryKept
    needs_summary: bool


class _Stubs(NamedTuple):
    earlier: list[HistoryKept]
    entries: list[Entry]
    lines: list[str]


def keep(
    conversation: ConversationAt,
    through: int,
    shares: Shares,
    recent: Sequence[Entry],
    count: Counter,
) -> Keeping:
    """`recent` is the history after `through`, which stays as it is."""
    state, policy = conversation.state, conversation.policy
    before = stored_before(conversation, min(state.floor, through + 1))
    reach = min(_BUDGETS_READ * policy.max_tokens, _MOST_TOKENS_READ)
    backlog = entries_between(conversation, before.through, through, reach)
    is_all_read = backlog.start <= before.through + 1
    withheld = set(state.withheld)
    leaving = [entry for entry in backlog.entries if withheld.isdisjoint(entry.seqs)]

    said = [entry.message for entry in leaving if entry.message.role == "user"]
    if before.through < state.first_question < backlog.start:  # it often sets the task
        said[:0] = still_visible(conversation, [state.first_question], None)
    thinned = int(shares.words * _LEFT_BY_THINNING) if before.words else shares.words
    words = words_within(before.words, before.clipped, said, shares.words, thinned, count)

    first_step = 0 if policy.include_tool_calls else state.question
    calling = [entry for entry in leaving if entry.calls and entry.seq > first_step]
    stubs = _stubs(before, calling, min(shares.stubs, shares.words - words.tokens // 2), count)
    old_steps = [*before.latest, *steps_of(calling)]
    latest = latest_within(old_steps, list(steps_of(recent)), shares.latest, count)

    event = HistoryKept(
        seq=0,
        at=0,
        through=through,
        words=words.seqs,
        clipped=words.clipped,
        question=state.question,
        stubbed=tuple(seq for entry in stubs.entries for seq in entry.seqs),
        earlier=tuple(block.seq for block in stubs.earlier),
        latest=tuple((step.message.seq, step.number, step.result.seq) for step in latest),
        text="\n".join(stubs.lines),
    )
    had = [*_seqs(before.words), *(block.stubbed[-1] for block in before.stubs)]
    had += [entry.seq for entry in leaving]
    has = {*words.seqs, *event.stubbed, *(block.stubbed[-1] for block in stubs.earlier)}
    summarized = conversation.summary.through if conversation.summary else 0
    is_lost = (seq > summarized for seq in set(had) - has.difference(words.clipped))
    return Keeping(event, not is_all_read or any(is_lost))


def _seqs(messages: Sequence[MessageAdded]) -> list[int]:
    return [message.seq for message in messages]


def _stubs(before: Stored, calling: list[Entry], room: int, count: Counter) -> _Stubs:
    calling = calling[max(len(calling) - room // _FEWEST_TOKENS_OF_A_STUB, 0) :]
    earlier, lines = before.stubs, _lines(before.stubs, calling, room)
    sizes = [count(block.text) for block in earlier]
    if sum(sizes) + count("\n".join(lines)) > room:
        left = room * _LEFT_BY_THINNING - count("\n".join(lines))
        earlier = earlier[len(earlier) - _how_many_fit(sizes, left) :]
        lines = _lines(earlier, calling, room)  # with the names that only the dropped ones gave
    first = len(lines) - _how_many_fit([count(line) + 1 for line in lines], room)
    return _Stubs(earlier, calling[first:], lines[first:])


def _lines(earlier: Sequence[HistoryKept], calling: Sequence[Entry], room: int) -> list[str]:
    writer = StubWriter("\n".join(block.text for block in earlier), most_names=room // 48)
    return list(map(writer.stub, calling))


def _how_many_fit(sizes: Sequence[int], room: float) -> int:
    """Counted from the end."""
    return len(list(takewhile(lambda total: total <= room, accumulate(reversed(sizes)))))
