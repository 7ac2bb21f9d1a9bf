"""Which messages a conversation still shows: all that no later event has withdrawn."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.members import may_see
from turnlog.engine.log.store import LAST_SEQ
from turnlog.engine.model.errors import NotFound
from turnlog.engine.model.events import MessageAdded, MessagesWithdrawn, Span
from turnlog.engine.model.limits import whole_number

_NEARBY_EVENTS = 1_000
_MESSAGES = (MessageAdded.type,)


class Withdrawn:
    """The seqs that are withdrawn. Ask it only about those after `after`."""

    def __init__(self, conversation: ConversationAt, after: int = 0) -> None:
        self.spans: list[Span] = []
        count = conversation.state.withdrawals
        if isinstance(conversation, Draft) and count == conversation.base.state.withdrawals:
            conversation = conversation.base  # cache them there, since a draft may be dropped
        seen, through, spans = conversation.withdrawn
        if seen == count:
            self.spans = spans
        elif after > max(through, conversation.state.seq - _NEARBY_EVENTS):
            self.spans = merged_spans(
                [event.span for event in conversation.sound(MessagesWithdrawn, after)]
            )
        else:
            newer = [event.span for event in conversation.sound(MessagesWithdrawn, through)]
            self.spans = merged_spans(spans + newer)
            conversation.withdrawn = (count, conversation.state.seq, self.spans)

    def __contains__(self, seq: int) -> bool:
        before = bisect_right(self.spans, (seq, LAST_SEQ))
        return before > 0 and seq <= self.spans[before - 1][1]


def merged_spans(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch or overlap as one."""
    merged: list[Span] = []
    for span in sorted(spans):
        if not merged or span[0] > merged[-1][1] + 1:
            merged.append(span)
        elif span[1] > merged[-1][1]:
            merged[-1] = (merged[-1][0], span[1])
    return merged


def visible_messages(
    conversation: ConversationAt,
    after: int = 0,
    through: int = LAST_SEQ,
    backwards: bool = False,
    page: int = 200,
) -> Iterator[MessageAdded]:
    if conversation.state.withdrawals:
        return (_backwards if backwards else _forwards)(conversation, after, through, page)
    return cast(
        Iterator[MessageAdded], conversation.events(after, through, _MESSAGES, backwards, page)
    )


def visible_message(conversation: ConversationAt, seq: int) -> MessageAdded:
    """Raises `NotFound` unless the history shows a message with this seq."""
    if 0 < whole_number(seq, "a message") <= conversation.state.seq:
        for message in visible_messages(conversation, seq - 1, seq):
            return message
    raise NotFound(f"conversation {conversation.label} has no message {seq!r}")


def _forwards(
    conversation: ConversationAt, after: int, through: int, page: int
) -> Iterator[MessageAdded]:
    withdrawn = Withdrawn(conversation, after)
    for event in conversation.events(after, through, _MESSAGES, False, page):
        if event.seq not in withdrawn:
            yield cast(MessageAdded, event)


def _backwards(
    conversation: ConversationAt, after: int, through: int, page: int
) -> Iterator[MessageAdded]:
    # Going back, a withdrawal is met before what it hides, so old ones are never read.
    later = Withdrawn(conversation, min(through, conversation.state.seq))
    met: list[Span] = []
    while through > after:
        for event in conversation.events(
            after, through, (*_MESSAGES, MessagesWithdrawn.type), True, page
        ):
            if isinstance(event, MessagesWithdrawn):
                first, last = event.span
                if last + 1 == event.seq and last - first > page:  # jump over a long rewind
                    through = first - 1
                    met += [
                        hidden.span
                        for hidden in conversation.oldest(MessagesWithdrawn, first, last)
                    ]
                    break
                met = [span for span in (*met, event.span) if span[0] < event.seq]
            elif event.seq not in later and not any(a <= event.seq <= b for a, b in met):
                yield cast(MessageAdded, event)
        else:
            return


def still_visible(
    conversation: ConversationAt, seqs: Sequence[int], member: str | None
) -> list[MessageAdded]:
    """Of messages that were chosen a moment ago, those that the member may be shown now."""
    state, policy = conversation.state, conversation.policy
    seqs = [seq for seq in seqs if max(state.cleared, 1) <= seq <= state.seq]
    withdrawn = Withdrawn(conversation, min(seqs, default=state.seq))
    return [
        event
        for seq, event in conversation.events_at(seqs).items()
        if isinstance(event, MessageAdded)
        and seq not in withdrawn
        and seq not in state.withheld
        and may_see(policy, member, event)
    ]
