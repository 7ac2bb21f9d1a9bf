"""Which messages a conversation still shows: all that no later event has withdrawn."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import cast

from turnlog.engine.errors import NotFound
from turnlog.engine.events import MessageAdded, MessagesWithdrawn, Span
from turnlog.engine.limits import whole_number
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.store import LAST_SEQ

_NEARBY_EVENTS = 1_000
_MESSAGES = (MessageAdded.type,)


class Withdrawn:
    """The seqs that are withdrawn as of a head. It is sure only of those after `after`."""

    def __init__(self, head: Head, after: int = 0) -> None:
        self.spans: list[Span] = []
        count = head.state.withdrawals
        if isinstance(head, Draft) and count == head.base.state.withdrawals:
            head = head.base  # where what is read outlasts a preview
        seen, through, spans = head.withdrawn
        if seen == count:
            self.spans = spans
        elif after > max(through, head.state.seq - _NEARBY_EVENTS):
            self.spans = _merged([event.span for event in head.sound(MessagesWithdrawn, after)])
        else:
            newer = [event.span for event in head.sound(MessagesWithdrawn, through)]
            self.spans = _merged(spans + newer)
            head.withdrawn = (count, head.state.seq, self.spans)

    def __contains__(self, seq: int) -> bool:
        before = bisect_right(self.spans, (seq, LAST_SEQ))
        return before > 0 and seq <= self.spans[before - 1][1]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if not merged or span[0] > merged[-1][1]:
            merged.append(span)
        elif span[1] > merged[-1][1]:
            merged[-1] = (merged[-1][0], span[1])
    return merged


def visible_messages(
    head: Head, after: int = 0, through: int = LAST_SEQ, backwards: bool = False, page: int = 200
) -> Iterator[MessageAdded]:
    if head.state.withdrawals:
        return (_backwards if backwards else _forwards)(head, after, through, page)
    return cast(Iterator[MessageAdded], head.events(after, through, _MESSAGES, backwards, page))


def visible_message(head: Head, seq: int) -> MessageAdded:
    """Raises `NotFound` unless the history shows a message with this seq."""
    if 0 < whole_number(seq, "a message") <= head.state.seq:
        for message in visible_messages(head, seq - 1, seq):
            return message
    raise NotFound(f"conversation {head.lineage.label} has no message {seq!r}")


def _forwards(head: Head, after: int, through: int, page: int) -> Iterator[MessageAdded]:
    withdrawn = Withdrawn(head, after)
    for event in head.events(after, through, _MESSAGES, False, page):
        if event.seq not in withdrawn:
            yield cast(MessageAdded, event)


def _backwards(head: Head, after: int, through: int, page: int) -> Iterator[MessageAdded]:
    # Going back, a withdrawal is met before what it hides, so old ones are never read.
    later = Withdrawn(head, min(through, head.state.seq))
    met: list[Span] = []
    while through > after:
        for event in head.events(after, through, (*_MESSAGES, MessagesWithdrawn.type), True, page):
            if isinstance(event, MessagesWithdrawn):
                first, last = event.span
                if last + 1 == event.seq and last - first > page:  # jump over a long rewind
                    through = first - 1
                    met += [hidden.span for hidden in head.oldest(MessagesWithdrawn, first, last)]
                    break
                met = [span for span in (*met, event.span) if span[0] < event.seq]
            elif event.seq not in later and not any(a <= event.seq <= b for a, b in met):
                yield cast(MessageAdded, event)
        else:
            return
