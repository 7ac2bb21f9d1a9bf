"""From a layout to blocks that every provider accepts, and the account of what became of each
earlier message."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress, count
from operator import attrgetter, eq

from turnlog.engine.events import Fate
from turnlog.engine.request.blocks import Block, Item, merge_text
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.entry import Entry
from turnlog.projections.context.layout import Layout, filler_tokens
from turnlog.projections.context.window import SEQ

Account = list[tuple[int, int, Fate]]
_ROLE = attrgetter("role")


def compose(layout: Layout, recalled: Text, closing: bool) -> tuple[list[Block], int]:
    """The blocks, and how many of the tokens that the layout set aside they leave unused.

    With `closing`, it is a request, which must not end on the assistant's words.
    """
    entries, question = layout.history.copy(), layout.question
    asked = bisect_left(entries, question.seq, key=SEQ) if question else len(entries)
    entries[asked:asked] = layout.fixed
    plain = None not in [entry.plain for entry in entries]
    blocks: list[Block] = list(entries if plain else _with_unique_ids(entries))

    # What belongs to this turn alone goes last, where it does not disturb the cached prefix.
    extras = [text for text in (recalled, layout.passages, *layout.quotes, layout.hint) if text]
    if extras and question:
        blocks[asked] = Block("user", [*extras, *question.body()[0]], (), [question], question.seq)
    lead: list[Item] = [layout.summary] if layout.summary else []
    unused = 0
    for pin in layout.pins:
        if not _is_sent(pin.seq, entries) and pin not in layout.quoted:
            lead.append(layout.pinned(pin))
        else:
            unused += layout.size(layout.pinned(pin))

    opens = bool(blocks) and not lead and blocks[0].role == "assistant"
    last = entries[-1] if entries else None
    closes = closing and (last is None or (last.role == "assistant" and not last.calls))
    for needed, filler in ((opens, wording.OPENING), (closes, wording.CONTINUE)):
        unused += 0 if needed else filler_tokens(filler, layout.count)
    if opens or lead:
        blocks.insert(0, Block("user", lead or [Text(wording.OPENING)]))
    if closes:
        blocks.append(Block("user", [Text(wording.CONTINUE)]))
    return _alternating(blocks), unused


def _is_sent(seq: int, entries: Sequence[Entry]) -> bool:
    n = bisect_left(entries, seq + 1, key=SEQ) - 1
    if n < 0 or seq in entries[n].clipped() or entries[n].without_calls:
        return False
    return any(sent and sent.seq == seq for sent in (entries[n].message, *entries[n].results))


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
    for n in compress(count(1), map(eq, roles, roles[1:])):
        before = blocks[n - 1]
        if isinstance(before, Entry) and before.calls:  # its results come between
            continue
        if runs and runs[-1][1] == n:
            runs[-1][1] = n + 1
        else:
            runs.append([n - 1, n + 1])
    for start, end in reversed(runs):
        blocks[start:end] = [_merged(blocks[start:end], first=not start)]
    return blocks


def _merged(run: list[Block], first: bool) -> Block:
    last = run[-1]
    if first or any(block.usual is not None for block in run):
        # A sliding window changes its first turn each time, so no later request would share it.
        usual = [original for block in run for original in block.originals]
        return _joined(run, usual if len(usual) == 1 else ())
    assert isinstance(last, Entry)
    if last.merged is None or last.merged[0] != run:
        last.merged = (run, _joined(run, None))
    return last.merged[1]


def _joined(run: list[Block], usual: Sequence[Block] | None) -> Block:
    content = merge_text([item for block in run for item in block.body()[0]])
    return Block(run[-1].role, content, run[-1].body()[1], usual, run[-1].seq)


def account(layout: Layout) -> Account:
    """Ranges of seqs, each overriding those before it. Recalled messages are listed apart."""
    state, start = layout.head.state, layout.start
    cleared, floor = max(state.cleared, 1), max(state.floor, 1)
    ranges: Account = [
        (1, cleared - 1, "cleared"),
        (cleared, floor - 1, "truncated"),
        (floor, start - 1, "outside_window"),
        (start, state.seq, "verbatim"),
    ]
    if layout.summarized:
        ranges[3:3] = [(first, last, "summarized") for first, last in layout.summarized.covers]
    ranges += [
        (first if fate == "history_off" else max(first, start), last, fate)
        for first, last, fate in layout.notes
    ]
    for entry in layout.history:
        if entry.plain is None:
            ranges += [(seq, seq, "clipped") for seq in entry.clipped()]
    ranges += [(pin.seq, pin.seq, "pinned") for pin in layout.pins]
    ranges += [(quote.seq, quote.seq, "quoted") for quote in layout.quoted]
    if layout.question and layout.question.seq < start:
        ranges.append((layout.question.seq, layout.question.seq, "verbatim"))
    return [span for span in ranges if span[0] <= span[1]]
