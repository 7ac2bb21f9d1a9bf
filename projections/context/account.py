"""The account of what a context did with each earlier message."""

from bisect import bisect_left

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import HistorySummarized
from turnlog.engine.model.fates import Fate
from turnlog.engine.request.account import Account
from turnlog.projections.context.entry import SEQ
from turnlog.projections.context.layout import Layout
from turnlog.projections.context.rules.window import late_results


def account_of(layout: Layout) -> Account:
    """Ranges of seqs, each overriding those before it. Recalled messages are listed apart."""
    start, sent = layout.start, layout.sent
    summary = sent.summary.event
    ranges = plain_account(layout.conversation, start, summary.seq if summary else 0)
    dropped = layout.window.entries[: bisect_left(layout.window.entries, start, key=SEQ)]
    ranges += [(seq, seq, "unpaired") for seq in late_results(dropped) if seq >= start]
    ranges += [
        (first if fate in ("history_off", "withheld") else max(first, start), last, fate)
        for first, last, fate in layout.allowed.left_out
    ]
    ranges += sent.kept.account
    for entry in sent.history:
        if entry.limit is not None or entry.result_limit is not None:
            ranges += [(seq, seq, "clipped") for seq in entry.clipped()]
    ranges += [
        (entry.seq, entry.seq, "without_attachments")
        for entry in sent.history
        if entry.without_attachments
    ]
    ranges += [(pin.seq, pin.seq, "pinned") for pin in layout.fixed.pins]
    ranges += [(quote.seq, quote.seq, "quoted") for quote in sent.quotes.messages]
    if (question := layout.question) and question.without_attachments:
        ranges.append((question.seq, question.seq, "without_attachments"))
    elif question and question.seq < start:
        ranges.append((question.seq, question.seq, "verbatim"))
    return [span for span in ranges if span[0] <= span[1]]


def plain_account(
    conversation: ConversationAt, start: int, summary: int
) -> list[tuple[int, int, Fate]]:
    """Of a context that sends that summary, if any, and all the history from `start`."""
    state = conversation.state
    cleared, floor = state.cleared or 1, state.floor or 1
    ranges: list[tuple[int, int, Fate]] = [
        (1, cleared - 1, "cleared"),
        (cleared, floor - 1, "truncated"),
        (floor, start - 1, "outside_window"),
    ]
    if summary:
        covers = conversation.event(summary, HistorySummarized).covers
        ranges += [(first, last, "summarized") for first, last in covers]
    ranges.append((start, state.seq, "verbatim"))
    return [span for span in ranges if span[0] <= span[1]]
