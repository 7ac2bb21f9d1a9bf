"""Where history may be cut: at the start of an exchange, so that no reply loses its question."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from turnlog.projections.context.entry import TOKENS, Entry


class Exchanges(NamedTuple):
    """History may be cut before a user message, or before any entry after the question, whose seq
    is `asked`. The newest `preserved` messages stay for as long as possible. `is_whole` says that
    the window has all the history."""

    asked: int
    preserved: int
    is_whole: bool

    def start_from(self, entries: Sequence[Entry], n: int) -> int:
        """The first place to cut, at or after `n`."""
        while n < len(entries) and entries[n].role != "user" and entries[n].seq < self.asked:
            n += 1
        return n

    def newest_within(self, entries: Sequence[Entry], tokens: int) -> int:
        """Where the longest tail starts that fits."""
        n = len(entries) - bisect_right(list(accumulate(map(TOKENS, reversed(entries)))), tokens)
        return self.start_from(entries, n) if n or not self.is_whole else 0

    def recent_from(self, entries: Sequence[Entry]) -> int:
        """Where the entries start that stay verbatim for as long as possible."""
        n, messages = len(entries), 0
        while n and messages < self.preserved:
            n -= 1
            messages += entries[n].size
        if n == len(entries) and n and entries[-1].seq > self.asked and entries[-1].calls:
            return n - 1  # the results that the model is waiting for
        # Back to the start of the exchange, unless that is a long way.
        for earlier in range(n, max(n - 2, -1), -1):
            if earlier < len(entries) and entries[earlier].role == "user":
                return earlier
        return n
