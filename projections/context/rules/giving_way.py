"""What gives way when not all of it fits, in order: old history, the latest kept steps, the length
of tool results, the summary, the rest that is kept, recent messages, the length of quotes."""

from typing import NamedTuple

from turnlog.engine.model.tokens import Counter
from turnlog.projections.context.entry import Entry, tokens_in
from turnlog.projections.context.rules.clipping import fitting_alone, with_longest_results
from turnlog.projections.context.rules.exchanges import Exchanges
from turnlog.projections.context.rules.kept import Kept, Part, kept_within
from turnlog.projections.context.rules.quotes import Quotes, quotes_within
from turnlog.projections.context.rules.summary import Summary, summary_within


class Yielding(NamedTuple):
    history: list[Entry]
    summary: Summary
    quotes: Quotes
    kept: Kept = Kept()

    @property
    def tokens(self) -> int:
        return tokens_in(self.history) + self.summary.tokens + self.quotes.tokens + self.kept.tokens


def give_way(
    wanted: Yielding, room: int, exchanges: Exchanges, capacity: int, count: Counter
) -> Yielding:
    history, summary, quotes, kept = wanted
    for_history = room - summary.tokens - quotes.tokens
    first_recent = exchanges.recent_from(history)
    recent = history[first_recent:]
    if tokens_in(recent) > for_history - kept.tokens:
        kept = kept._replace(latest=Part())
    if tokens_in(recent) <= for_history - kept.tokens:
        first = min(exchanges.newest_within(history, for_history - kept.tokens), first_recent)
        return Yielding(history[first:], summary, quotes, kept)
    least = tokens_in(with_longest_results(recent, room // 3, capacity))
    kept = kept_within(kept, room - quotes.tokens - least, count)
    room -= kept.tokens
    history, summary = _squeezed(recent, summary, room - quotes.tokens, exchanges, capacity, count)
    left = room - tokens_in(history) - summary.tokens
    return Yielding(history, summary, quotes_within(quotes, left, capacity, count), kept)


def _squeezed(
    recent: list[Entry],
    summary: Summary,
    room: int,
    exchanges: Exchanges,
    capacity: int,
    count: Counter,
) -> tuple[list[Entry], Summary]:
    """The recent messages and the summary, where the two do not fit together."""
    beside_summary = room - summary.tokens
    recent = [fitting_alone(entry, beside_summary, room, capacity) for entry in recent]
    history = with_longest_results(recent, beside_summary, capacity)
    if tokens_in(history) <= beside_summary:
        return history, summary
    shortened = summary_within(summary, room - tokens_in(history), count)
    if tokens_in(history) + shortened.tokens <= room:
        return history, shortened
    first = exchanges.newest_within(history, room)
    if first == len(history) > 0 and history[-1].tokens <= room:
        first -= 1  # better without its question than nothing at all
    # What was dropped may have left room for what gave way before it.
    kept = summary if tokens_in(history[first:]) + summary.tokens <= room else Summary()
    return with_longest_results(recent[first:], room - kept.tokens, capacity), kept
