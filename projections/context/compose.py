"""From a layout to blocks that every provider accepts."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress
from operator import attrgetter, eq

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.request.blocks import Block
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.entry import SEQ, Entry
from turnlog.projections.context.layout import Layout
from turnlog.projections.context.merged import Merged, with_texts
from turnlog.projections.context.rules.allowed import ends_with_reply
from turnlog.projections.context.rules.budget import size
from turnlog.projections.context.rules.fixed import filler_tokens, pin_text

_ROLE = attrgetter("role")


def compose(layout: Layout, closing: bool) -> tuple[list[Block], int]:
    """The blocks, and how many of the tokens that the layout set aside they leave unused.

    With `closing`, it is a request, which must not end on the assistant's words.
    """
    entries, question, count = layout.sent.history.copy(), layout.question, layout.count
    entries[:0] = filter(None, [layout.sent.kept.asked])
    asked = bisect_left(entries, question.seq, key=SEQ) if question else len(entries)
    if question:
        entries.insert(asked, question)
    blocks: list[Block] = list(_with_unique_ids(entries))

    # What belongs to this turn alone goes last, where it does not disturb the cached prefix.
    extras = [layout.passages.text, *layout.sent.quotes.texts, layout.fixed.hint]
    if question and any(extras):
        blocks[asked] = with_texts(question, [text for text in extras if text])
    lead, unused = _lead(layout, entries)
    opens = bool(blocks) and not lead and blocks[0].role == "assistant"
    closes = closing and (not entries or ends_with_reply(entries))
    for needed, filler in ((opens, wording.OPENING), (closes, wording.CONTINUE)):
        unused += 0 if needed else filler_tokens(filler, count)
    if opens or lead:
        blocks.insert(
            0,
            _stable(layout.conversation, lead) if lead else Block("user", [Text(wording.OPENING)]),
        )
    if closes:
        blocks.append(Block("user", [Text(wording.CONTINUE)]))
    return _alternating(blocks), unused


class _Lead(Block):
    """What stands for old history. Requests share it until the next compaction."""


def _stable(conversation: ConversationAt, texts: list[Text]) -> Block:
    """The same block as last time, if it says the same."""
    text, last = Text.join("\n\n", texts), conversation.lead
    lead: _Lead = (
        last
        if last and last.body()[0][0].spans == text.spans
        else _Lead("user", [text], usual=None)
    )
    conversation.lead = lead
    return lead


def _lead(layout: Layout, entries: Sequence[Entry]) -> tuple[list[Text], int]:
    """What is kept, the summary and the pins, with what changes least often first.

    Also the tokens of those pins that are sent elsewhere anyway.
    """
    summary, count = layout.sent.summary.text, layout.count
    kept = layout.sent.kept
    lead = list(filter(None, (kept.stubs.text, kept.words.text, summary, kept.latest.text)))
    unused = 0
    for pin in layout.fixed.pins:
        if _is_sent(pin.seq, entries) or pin in layout.sent.quotes.messages:
            unused += size(pin_text(pin, count), count)
        else:
            lead.append(pin_text(pin, count))
    return lead, unused


def _is_sent(seq: int, entries: Sequence[Entry]) -> bool:
    return any(
        sent and sent.seq == seq and not (entry.without_calls or seq in entry.clipped())
        for entry in entries
        if entry.seq <= seq <= entry.last
        for sent in (entry.message, *entry.results)
    )


def _with_unique_ids(entries: list[Entry]) -> list[Entry]:
    seen: set[str] = set()
    for n, entry in enumerate(entries):
        if entry.calls:
            if not seen.isdisjoint(entry.ids):
                entries[n] = entry.variant(own_ids=False)
            seen.update(entries[n].ids)
    return entries


def _alternating(blocks: list[Block]) -> list[Block]:
    """Many chat templates refuse two turns in a row from one side, so such turns are merged."""
    roles = list(map(_ROLE, blocks))
    runs: list[list[int]] = []
    for n in compress(range(1, len(roles)), map(eq, roles, roles[1:])):
        if _has_results_between(blocks[n - 1], blocks[n]):
            continue
        if runs and runs[-1][1] == n:
            runs[-1][1] = n + 1
        else:
            runs.append([n - 1, n + 1])
    for start, end in reversed(runs):
        blocks[start:end] = [_merged(blocks[start:end], first=not start)]
    return blocks


def _has_results_between(before: Block, after: Block) -> bool:
    """Calls that were made together, and answered only afterwards, are one turn."""
    if not (isinstance(before, Entry) and before.calls):
        return False
    return not (isinstance(after, Entry) and before.last > after.seq)


def _merged(run: list[Block], first: bool) -> Block:
    """No later request would share the first turn of a sliding window, which changes each time."""
    last = run[-1]
    if (first and not isinstance(run[0], _Lead)) or any(block.usual is not None for block in run):
        return Merged.for_one_request(run)
    assert isinstance(last, Entry)
    if last.merged is None or last.merged[0] != run:
        last.merged = (run, Merged(run, None))
    return last.merged[1]
