"""Moving old history out of the context: under a rolling summary, or just out."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.model.parts import Usage
from turnlog.engine.model.policy import Policy
from turnlog.engine.model.tokens import MESSAGE_TOKENS
from turnlog.engine.request.ports import ContextPort

_CALLS_FOR_A_BACKLOG = 4
TOKENS_WITH_NO_BUDGET = 16_000
_TOKENS_READ_OF_A_RESULT = 256

SummaryFunction = Callable[[str, Sequence[e.MessageAdded], int], str | Awaitable[str]]
"""Given the summary so far, the next messages and a size in tokens, returns the new summary."""


@dataclass(frozen=True, slots=True)
class SummaryInput:
    """Messages for one summariser call, the span that they stand for, and the state they assume."""

    messages: Sequence[e.MessageAdded]
    span: e.Span
    previous: e.HistorySummarized | None
    withdrawals: int
    cleared: int
    read_at: int

    def still_holds(self, conversation: ConversationAt) -> bool:
        previous, summary = self.previous, conversation.summary
        return (
            (previous.seq if previous else 0) == (summary.seq if summary else 0)
            and (self.withdrawals, self.cleared)
            == (conversation.state.withdrawals, conversation.state.cleared)
            and not any(conversation.oldest(e.EventsPurged, self.read_at))
        )


def summary_tokens(conversation: ConversationAt, budget: int) -> int:
    return max(
        1, min(conversation.policy.summary_max_tokens, (budget or TOKENS_WITH_NO_BUDGET) // 5)
    )


def tokens_read(message: e.MessageAdded, most: int) -> int:
    """The most that a summariser reads of a message. Of a tool's result that is little."""
    return min(most, _TOKENS_READ_OF_A_RESULT) if message.role == "tool" else most


def unsummarized(conversation: ConversationAt, through: int, budget: int) -> SummaryInput:
    """From where the last summary ended. Of a large backlog, only the newest end."""
    previous = conversation.summary
    first = previous.through + 1 if previous else max(conversation.state.cleared, 1)
    room = 2 * (budget or TOKENS_WITH_NO_BUDGET)
    messages: list[e.MessageAdded] = []
    for message in visible_messages(conversation, first - 1, through, backwards=True):
        if room < 0:
            del messages[_CALLS_FOR_A_BACKLOG * conversation.policy.summary_window_messages :]
            first = messages[-1].seq
            break
        if message.usable and message.seq not in conversation.state.withheld:
            messages.append(message)
            most = tokens_read(message, (budget or TOKENS_WITH_NO_BUDGET) // 3)
            room -= min(message.tokens, most) + MESSAGE_TOKENS
    messages.reverse()
    state, span = conversation.state, (first, through)
    read_at = conversation.stored_seq
    return SummaryInput(messages, span, previous, state.withdrawals, state.cleared, read_at)


def in_calls(whole: SummaryInput, most_messages: int, most_tokens: int) -> Iterator[SummaryInput]:
    """Split the input into what one call can read. Each part's `previous` is left to the caller."""
    first, start, tokens = whole.span[0], 0, 0
    messages = whole.messages
    for n, message in enumerate(messages):
        cost = min(message.tokens, tokens_read(message, most_tokens // 2)) + 2 * MESSAGE_TOKENS
        if n > start and (n - start == most_messages or tokens + cost > most_tokens):
            span = (first, message.seq - 1)
            yield replace(whole, messages=messages[start:n], span=span, previous=None)
            first, start, tokens = message.seq, n, 0
        tokens += cost
    if messages:
        span = (first, whole.span[1])
        yield replace(whole, messages=messages[start:], span=span, previous=None)


def record_summary(
    draft: Draft,
    given: SummaryInput,
    text: str,
    request: e.RequestRecorded | None = None,
    usage: Usage | None = None,
) -> e.HistorySummarized:
    previous, (first, last) = given.previous, given.span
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


class SummaryAttempt(NamedTuple):
    """How summarising the history `through` a seq went.

    An `extracted` summary is still to be recorded, as `text`, from what was `given`. It is
    `overtaken` if another summariser is at work or the history has changed, and `empty` if there
    was nothing to say.
    """

    through: int
    outcome: Literal["recorded", "extracted", "overtaken", "empty", "failed"]
    text: str = ""
    given: SummaryInput | None = None


def extract_summary(
    conversation: ConversationAt, contexts: ContextPort, through: int, budget: int
) -> SummaryAttempt:
    """Summarise with no model."""
    given = unsummarized(conversation, through, budget)
    previous = given.previous.text if given.previous else ""
    text = contexts.extract(previous, given.messages, summary_tokens(conversation, budget))
    return SummaryAttempt(through, "extracted" if text else "empty", text, given)


def take_in(draft: Draft, attempt: SummaryAttempt) -> None:
    """Record an extracted summary or, where there is none, truncate."""
    if attempt.given and not attempt.given.still_holds(draft):
        return
    if attempt.given and attempt.outcome == "extracted":
        record_summary(draft, attempt.given, attempt.text)
    elif attempt.outcome == "empty" or (attempt.outcome == "failed" and _falls_back(draft.policy)):
        truncate(draft, attempt.through)


def _falls_back(policy: Policy) -> bool:
    """Under `summarize` the history stays, and the next request tries again."""
    return policy.strategy != "summarize"


def truncate(draft: Draft, through: int) -> None:
    if draft.state.floor <= through:
        draft.record(e.HistoryTruncated(**draft.stamp(), through=through))


def keep_nothing(draft: Draft) -> None:
    """Leave the summary alone to stand for all the history that has left."""
    draft.record(e.HistoryKept(**draft.stamp(), through=max(draft.state.floor - 1, 0)))
