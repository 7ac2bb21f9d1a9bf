"""What stays of the history that has left: the user's words, stubs of old steps, and the latest
steps whole. A compaction chooses them, in `keeping`, and they stay the same until the next."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import Withdrawn, still_visible
from turnlog.engine.model.events import HistoryKept, MessageAdded
from turnlog.engine.model.policy import Policy
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.account import Account
from turnlog.engine.request.context import KeptSent
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.entry import Entry
from turnlog.projections.context.rules.budget import UNLIMITED, size
from turnlog.projections.context.rules.withheld import Withheld
from turnlog.projections.context.step import Step

CLIPPED_TOKENS = 100
"""What is left of a long message of the user's that is cut short."""


class Shares(NamedTuple):
    """The most tokens for each part."""

    words: int
    stubs: int
    latest: int


def keeps(policy: Policy) -> bool:
    """Not under the settings that say exactly how much history is sent."""
    is_exact = policy.max_history_messages is not None or not policy.preserve_recent_messages
    compacts = policy.include_history and policy.group_context_sharing and policy.max_tokens > 0
    return compacts and policy.strategy in ("auto", "summarize") and not is_exact


class Stored(NamedTuple):
    """What was kept of the history `through` a seq, as far as it may still be shown."""

    through: int
    words: list[MessageAdded]
    clipped: Collection[int]
    stubs: list[HistoryKept]
    latest: list[Step]


def stored_before(conversation: ConversationAt, floor: int) -> Stored:
    state = conversation.state
    start = max(state.cleared - 1, 0)
    if not state.kept:
        return Stored(start, [], (), [], [])
    event = conversation.event(state.kept, HistoryKept)
    seqs = [*event.words, *(seq for call, _, result in event.latest for seq in (call, result))]
    visible = still_visible(conversation, [seq for seq in seqs if seq < floor], None)
    shown = {message.seq: message for message in visible if message.usable}
    stubs = [b for b in stubs_in_force(conversation, event) if b.text and max(b.stubbed) < floor]
    latest = [
        Step(shown[call], number, shown[result])
        for call, number, result in event.latest
        if call in shown and result in shown
    ]
    words = [shown[seq] for seq in event.words if seq in shown]
    through = max(min(event.through, floor - 1), start)
    return Stored(through, words, frozenset(event.clipped), stubs, latest)


def stubs_in_force(conversation: ConversationAt, kept: HistoryKept) -> list[HistoryKept]:
    """The events whose stubs stay. They go together if one tells of what may not be shown."""
    withdrawn, withheld = Withdrawn(conversation), conversation.state.withheld
    return [
        block
        for block in (*conversation.events_at(kept.earlier).values(), kept)
        if isinstance(block, HistoryKept) and block.seq not in withheld
        if not any(seq in withdrawn or seq in withheld for seq in block.stubbed)
    ]


class Part(NamedTuple):
    """`seqs` are those of the events that the `text` cites, and `span` of the messages that it
    stands for."""

    text: Text = Text()
    tokens: int = 0
    seqs: Sequence[int] = ()
    span: tuple[int, int] = (1, 0)


class Kept(NamedTuple):
    """`asked` is a question that has been answered since. It stays where its turn had it."""

    seq: int = 0
    stored: Stored | None = None
    words: Part = Part()
    stubs: Part = Part()
    latest: Part = Part()
    asked: Entry | None = None

    @property
    def tokens(self) -> int:
        asked = self.asked.tokens if self.asked else 0
        return self.words.tokens + self.stubs.tokens + self.latest.tokens + asked

    @property
    def account(self) -> Account:
        """Each range holds only for the messages that the event lists in that part."""
        words, stubs, latest = self.words.span, self.stubs.span, self.latest.span
        asked = (self.asked.seq, self.asked.seq) if self.asked else Part().span
        return [(*stubs, "stubbed"), (*latest, "latest"), (*words, "kept"), (*asked, "kept")]

    @property
    def sent(self) -> KeptSent:
        if not (self.stored and self.tokens):
            return KeptSent()
        messages = {*self.words.seqs, *self.latest.seqs, *(self.asked.seqs if self.asked else ())}
        whole = messages.difference(self.stored.clipped)
        return KeptSent(self.seq, messages.union(self.stubs.seqs), whole, self.latest.tokens)


def kept_of(
    conversation: ConversationAt, question: int, withheld: Withheld, count: Counter
) -> Kept:
    """Without the question and the pins, which are sent anyway. It is cached."""
    if not (conversation.state.kept and keeps(conversation.policy)):
        return Kept()
    key = _key(conversation, question, withheld)
    if conversation.kept and conversation.kept[0] == key:
        cached: Kept = conversation.kept[1]
        return cached
    if isinstance(conversation, Draft) and _key(conversation.base, question, withheld) == key:
        kept = kept_of(conversation.base, question, withheld, count)  # since a draft may go
    else:
        kept = _worded(conversation, question, withheld, count)
    conversation.kept = (key, kept)
    return kept


def _key(conversation: ConversationAt, question: int, withheld: Withheld) -> tuple[object, ...]:
    state = conversation.state
    matters = question < state.floor or not conversation.policy.include_tool_calls
    history = (state.kept, state.floor, state.withdrawals, state.pins, state.withheld)
    return *history, state.policy, matters and question, withheld.sample


def _worded(
    conversation: ConversationAt, question: int, withheld: Withheld, count: Counter
) -> Kept:
    state = conversation.state
    stored = stored_before(conversation, state.floor)
    first_step = 0 if conversation.policy.include_tool_calls else question
    said = [
        m for m in stored.words if withheld.sends(m.seq) and m.seq not in (question, *state.pins)
    ]
    blocks = [b for b in stored.stubs if withheld.sends(b.seq) and b.stubbed[0] > first_step]
    steps = [
        step
        for step in stored.latest
        if withheld.sends(step.message.seq) and withheld.sends(step.result.seq)
        if step.message.seq > first_step
    ]
    stubs = _part(
        "steps",
        Text.join("\n", [Text.cite(block.seq, "text", block.text) for block in blocks]),
        [block.seq for block in blocks],
        count,
    )
    if blocks:
        stubs = stubs._replace(span=(blocks[0].stubbed[0], max(blocks[-1].stubbed)))
    latest = _part(
        "latest",
        Text.join("\n\n", [wording.step(*step) for step in steps]),
        [message.seq for step in steps for message in (step.message, step.result)],
        count,
    )
    asked = None
    if said and said[-1].seq == conversation.event(state.kept, HistoryKept).question:
        is_plain = type(said[-1].content) is str and said[-1].seq not in stored.clipped
        asked = Entry(said.pop(), count) if is_plain else None
    return Kept(state.kept, stored, _words(said, stored.clipped, count), stubs, latest, asked)


def _words(messages: Sequence[MessageAdded], clipped: Collection[int], count: Counter) -> Part:
    def line(message: MessageAdded) -> Text:
        return wording.line(message, CLIPPED_TOKENS if message.seq in clipped else UNLIMITED, count)

    text = wording.dated(messages, map(line, messages))
    return _part("said", text, [message.seq for message in messages], count)


def _part(tag: str, text: Text, seqs: Sequence[int], count: Counter) -> Part:
    if not seqs:
        return Part()
    text = wording.quoted(tag, text)
    return Part(text, size(text, count), seqs, (min(seqs), max(seqs)))


def kept_within(kept: Kept, room: int, count: Counter) -> Kept:
    """The latest steps go first, then the stubs, and then the older half of the words."""
    if kept.tokens > room:
        kept = kept._replace(latest=Part())
    if kept.tokens > room:
        kept = kept._replace(stubs=Part())
    if kept.asked and kept.asked.tokens > room:
        kept = kept._replace(asked=None)
    while kept.stored and kept.words.seqs and kept.tokens > room:
        newer = set(kept.words.seqs[(len(kept.words.seqs) + 1) // 2 :])
        messages = [message for message in kept.stored.words if message.seq in newer]
        kept = kept._replace(words=_words(messages, kept.stored.clipped, count))
    return kept
