"""Moving old history out of the context: under a rolling summary, or just out."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from turnlog.engine import events as e
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.parts import Usage
from turnlog.engine.request.context import Contexts
from turnlog.engine.tokens import MESSAGE_TOKENS

MOST_SUMMARY_CALLS = 8
_CALLS_FOR_A_BACKLOG = 4
TOKENS_WITH_NO_BUDGET = 16_000

Summarizer = Callable[[str, Sequence[e.MessageAdded], int], str | Awaitable[str]]
"""Given the summary so far, the next messages and a size in tokens, returns the new summary."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """Messages for one summariser call, the span that they stand for, and the state they assume."""

    messages: Sequence[e.MessageAdded]
    span: e.Span
    previous: e.HistorySummarized | None
    withdrawals: int
    cleared: int

    def still_holds(self, head: Head) -> bool:
        previous, summary = self.previous, head.summary
        return (
            (previous.seq if previous else 0) == (summary.seq if summary else 0)
            and (self.withdrawals, self.cleared) == (head.state.withdrawals, head.state.cleared)
            and not any(head.oldest(e.EventsPurged, self.span[1]))
        )


def summary_tokens(head: Head, budget: int) -> int:
    return max(1, min(head.policy.summary_max_tokens, (budget or TOKENS_WITH_NO_BUDGET) // 5))


def unsummarized(head: Head, through: int, budget: int) -> Stretch:
    """From where the last summary ended. Of a large backlog, only the newest end."""
    previous = head.summary
    first = previous.through + 1 if previous else max(head.state.cleared, 1)
    room = 2 * (budget or TOKENS_WITH_NO_BUDGET)
    messages: list[e.MessageAdded] = []
    for message in visible_messages(head, first - 1, through, backwards=True):
        if room < 0:
            del messages[_CALLS_FOR_A_BACKLOG * head.policy.summary_window_messages :]
            first = messages[-1].seq
            break
        if message.usable:
            messages.append(message)
            room -= min(message.tokens, (budget or TOKENS_WITH_NO_BUDGET) // 3) + MESSAGE_TOKENS
    messages.reverse()
    return Stretch(messages, (first, through), previous, head.state.withdrawals, head.state.cleared)


def in_calls(whole: Stretch, most_messages: int, most_tokens: int) -> Iterator[Stretch]:
    """Split a stretch into what one call can read. Each part's `previous` is left to the caller."""
    first, start, tokens = whole.span[0], 0, 0
    messages = whole.messages
    for n, message in enumerate(messages):
        cost = min(message.tokens, most_tokens // 2) + 2 * MESSAGE_TOKENS
        if n > start and (n - start == most_messages or tokens + cost > most_tokens):
            span = (first, message.seq - 1)
            yield Stretch(messages[start:n], span, None, whole.withdrawals, whole.cleared)
            first, start, tokens = message.seq, n, 0
        tokens += cost
    if messages:
        span = (first, whole.span[1])
        yield Stretch(messages[start:], span, None, whole.withdrawals, whole.cleared)


def record_summary(
    draft: Draft,
    stretch: Stretch,
    text: str,
    request: e.RequestRecorded | None = None,
    usage: Usage | None = None,
) -> e.HistorySummarized:
    previous, (first, last) = stretch.previous, stretch.span
    covers = previous.covers if previous else ()
    if covers and covers[-1][1] + 1 == first:
        covers, first = covers[:-1], covers[-1][0]
    return draft.record(
        e.HistorySummarized(
            **draft.stamp(),
            covers=(*covers, (first, last)),
            previous=previous.seq if previous else 0,
            request=request.seq if request else 0,
            model=request.model if request else None,
            usage=usage,
            text=text,
        )
    )


def extract_summary(draft: Draft, contexts: Contexts, through: int, budget: int) -> bool:
    """Summarise with no model. Returns whether there was anything to say."""
    stretch = unsummarized(draft, through, budget)
    previous = stretch.previous.text if stretch.previous else ""
    if text := contexts.extract(previous, stretch.messages, summary_tokens(draft, budget)):
        record_summary(draft, stretch, text)
    return bool(text)
