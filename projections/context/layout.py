"""Deciding what a context holds.

The system prompt, tool schemas, pins and the question are fixed. The rest gives way in this
order: recall, old history, the length of tool results, the summary, recent messages, the length
of quotes. Sizes here are in estimated tokens; the budget is scaled to match.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter

from turnlog.engine import events as e
from turnlog.engine.errors import OverBudget
from turnlog.engine.log.head import Head
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.request.context import Needs
from turnlog.engine.request.text import Text
from turnlog.engine.tokens import MESSAGE_TOKENS, Counter
from turnlog.projections.context import wording
from turnlog.projections.context.entry import Entry, is_for, sendable
from turnlog.projections.context.system import system_text
from turnlog.projections.context.window import SEQ, window_of

TOKENS = attrgetter("tokens")
UNLIMITED = 2**40
_SHORTEST_CLIP = 24
_SHORTEST_REPEAT = 12
_PASSAGE_SHARE = 3


class Layout:
    """`history` is what is sent beside the `fixed` entries, and `room` what is left over."""

    def __init__(self, head: Head, needs: Needs, count: Counter) -> None:
        state, policy = head.state, head.policy
        self.head, self.policy, self.count = head, policy, count
        self.scale = state.scale if needs.model == state.model else 1.0
        self.budget = policy.max_tokens
        for model, limit in state.limits:
            if model == needs.model:
                self.budget = min(self.budget or limit, limit)
        self.capacity = int(self.budget / self.scale) if self.budget else UNLIMITED
        self.window = window_of(head, self.capacity, count)
        self.notes: list[tuple[int, int, e.Fate]] = []

        question = needs.question or state.question
        self.question = self._question(question) if question >= max(state.cleared, 1) else None
        self._member = self.question.message.member if self.question else None
        self.guidance = head.event(state.guidance, e.TurnGuided) if state.guidance else None
        if self.guidance and self.guidance.question != question:
            self.guidance = None
        self._fix(needs.reserved)
        self.quotes = self._quotes()
        self.passages = self._passages()
        self.summary = self._summary()
        self.room -= self.size(self.summary) + sum(map(self.size, self.quotes))

        self.candidates = self.history = self._candidates()
        self.demand = self.capacity - self.room + sum(map(TOKENS, self.candidates))
        self._fit()

    def size(self, text: Text) -> int:
        return self.count(str(text)) + MESSAGE_TOKENS if text else 0

    @property
    def whole(self) -> bool:
        """Whether the window holds all history that has not been compacted."""
        return self.window.start <= self.head.state.floor

    @property
    def start(self) -> int:
        """The seq from which history is sent."""
        if self.whole and len(self.history) == len(self.candidates):
            return max(self.window.start, 1)
        start = self.history[0].seq if self.history else self.head.state.seq + 1
        dropped = bisect_left(self.candidates, start, key=SEQ)
        if self.question and not (dropped and self.candidates[dropped - 1].seq > self.question.seq):
            return max(min(start, self.question.seq), self.window.start)
        return start

    def _question(self, seq: int) -> Entry | None:
        entries = self.window.entries
        n = bisect_left(entries, seq, key=SEQ)
        if n < len(entries) and entries[n].seq == seq and entries[n].limit is None:
            return entries[n]
        message = self.head.event(seq, e.MessageAdded)
        return Entry(message, self.count) if sendable(message) else None

    def _fix(self, reserved: int) -> None:
        """Set aside what never gives way."""
        head, policy, state = self.head, self.policy, self.head.state
        self.fixed: list[Entry] = []
        self.pins: list[e.MessageAdded] = []
        for message in (head.event(seq, e.MessageAdded) for seq in state.pins):
            if sendable(message) and self.may_see(message):
                self.pins.append(message)
        hint = self.guidance.hint if self.guidance else None
        self.hint = Text()
        if self.guidance and hint:
            self.hint = wording.note(Text.cite(self.guidance.seq, "hint", hint))
        # A history that starts or ends with the assistant gets a word from the user.
        others = reserved + self.size(self.hint) + filler_tokens(wording.OPENING, self.count)
        others += filler_tokens(wording.CONTINUE, self.count)
        others += sum([self.size(self.pinned(message)) for message in self.pins])
        asked = self.question.tokens if self.question else 0
        keep_prompt = policy.preserve_system_prompt or state.floor <= state.cleared
        self.system = system_text(head, self.guidance, keep_prompt)
        needed = others + self.size(self.system)
        if needed + asked > self.capacity and not policy.preserve_system_prompt:
            self.system = system_text(head, self.guidance, False)
            needed = others + self.size(self.system)
        if needed + asked > self.capacity and self.answered():
            self.question, asked = None, 0  # only a preview: it is history like the rest
        self.room = self.capacity - needed - asked
        if self.room < 0:
            what = "the system prompt, tool schemas, pins and newest user message"
            if self.budget != policy.max_tokens:
                what = f"under the limit that the provider set (a new policy resets it), {what}"
            raise OverBudget(what, round((needed + asked) * self.scale + 0.5), self.budget)
        if self.question:
            self.fixed.append(self.question)

    def answered(self) -> bool:
        """Whether the question has its reply, so that what was for its turn alone is gone."""
        last = self.window.entries[-1] if self.window.entries else None
        return last is not None and last.role == "assistant" and not last.calls

    def pinned(self, message: e.MessageAdded) -> Text:
        return wording.quoted("pinned", wording.line(message, UNLIMITED, self.count))

    def may_see(self, message: e.MessageAdded) -> bool:
        return self.policy.group_context_sharing or is_for(message, self._member)

    def _quotes(self, limit: int = UNLIMITED) -> list[Text]:
        self.quoted: list[e.MessageAdded] = []
        if not (self.question and self.question.message.quotes) or self.answered():
            return []
        for seq in self.question.message.quotes:
            message = self.head.event(seq, e.MessageAdded)
            if message.usable and seq not in Withdrawn(self.head, seq):
                self.quoted.append(message)
        return [
            wording.quoted("quote", wording.dated_lines([message], limit, self.count))
            for message in self.quoted
        ]

    def _passages(self) -> Text:
        """As many as fit their share, best first and each one whole."""
        self.passage_numbers: list[int] = []
        if not (self.guidance and self.guidance.passages) or self.answered():
            return Text()
        room = min(self.capacity // _PASSAGE_SHARE, self.room - sum(map(self.size, self.quotes)))
        seq, chosen, text = self.guidance.seq, [], Text()
        for n, passage in enumerate(self.guidance.passages):
            id, title, body = (
                Text.cite(seq, f"passages.{n}.{field}", getattr(passage, field))
                for field in ("id", "title", "text")
            )
            chosen.append(Text("[", id, "] ", title, "\n", body))
            longer = wording.quoted("passages", Text.join("\n\n", chosen))
            if self.size(longer) <= room:
                text = longer
                self.passage_numbers.append(n)
            else:
                chosen.pop()
        self.room -= self.size(text)
        return text

    def _summary(self, limit: int = UNLIMITED) -> Text:
        shared = self.policy.include_history and self.policy.group_context_sharing
        self.summarized = summary = self.head.summary if shared else None
        if summary is None:
            return Text()
        text = Text.cite(summary.seq, "text", summary.text)
        # An extracted summary may repeat, word for word, what is sent anyway.
        for message in (*self.quoted, *self.pins, *(entry.message for entry in self.fixed)):
            said = message.text.strip() if message.seq <= summary.through else ""
            if len(said) >= _SHORTEST_REPEAT and said in summary.text:
                text = text.replace(re.compile(re.escape(said)), "(given in full below)")
        if limit < UNLIMITED:
            text = wording.clip(text, limit, self.count)
        return wording.quoted("summary", text)

    def _candidates(self) -> list[Entry]:
        """The window's entries that the policy allows, without the question."""
        policy, entries = self.policy, self.window.entries
        asked = self.question.seq if self.question else self.head.state.seq + 1
        n = bisect_left(entries, asked, key=SEQ)
        earlier, later = entries[:n], entries[bisect_right(entries, asked, n, key=SEQ) :]
        self.notes += [(seq, seq, "unpaired") for seq in self.window.unpaired]
        if not policy.include_history:
            self.notes.append((max(self.head.state.cleared, 1), asked - 1, "history_off"))
            earlier = []
        if not policy.include_tool_calls:
            earlier = [kept for entry in earlier if (kept := self._without_calls(entry))]
        if policy.group_context_sharing:
            return earlier + later
        self.notes.append((self.window.start, self.head.state.seq, "other_member"))
        return [entry for entry in earlier + later if self.may_see(entry.message)]

    def _without_calls(self, entry: Entry) -> Entry | None:
        if not entry.calls:
            return entry
        has_text = bool(entry.message.text.strip())
        self.notes.append((entry.seq + has_text, entry.last, "tools_off"))
        return entry.variant(without_calls=True) if has_text else None

    def recent_from(self, entries: list[Entry]) -> int:
        """Where the entries start that stay verbatim for as long as possible."""
        n, messages = len(entries), 0
        while n and messages < self.policy.preserve_recent_messages:
            n -= 1
            messages += entries[n].size
        asked = self.question.seq if self.question else UNLIMITED
        if n == len(entries) and n and entries[-1].seq > asked and entries[-1].calls:
            return n - 1  # the results that the model is waiting for
        # Back to the start of the exchange, unless that is a long way.
        for earlier in range(n, max(n - 2, -1), -1):
            if earlier < len(entries) and entries[earlier].role == "user":
                return earlier
        return n

    def newest_within(self, entries: list[Entry], tokens: int) -> int:
        """Where the longest tail starts that fits and begins with an exchange."""
        n = len(entries) - bisect_right(list(accumulate(map(TOKENS, reversed(entries)))), tokens)
        return self._exchange_start(entries, n) if n or not self.whole else 0

    def _exchange_start(self, entries: list[Entry], n: int) -> int:
        asked = self.question.seq if self.question else UNLIMITED
        while n < len(entries) and entries[n].role != "user" and entries[n].seq < asked:
            n += 1
        return n

    def _fit(self) -> None:
        policy, history = self.policy, self.history
        if policy.strategy == "none":
            if self.demand > self.capacity or (self.budget and not self.whole):
                needed = round(max(self.demand, self.capacity + 1) * self.scale + 0.5)
                raise OverBudget("with the strategy `none`, the messages", needed, self.budget)
        elif policy.strategy == "sliding" or not policy.group_context_sharing:
            history = self._capped(history, policy.message_limit, counts_turn=True)
        history = self._capped(history, policy.max_history_messages, counts_turn=False)
        recent = history[self.recent_from(history) :]
        if sum(map(TOKENS, recent)) <= self.room:
            first = self.newest_within(history, self.room)
            self.history = history[min(first, len(history) - len(recent)) :]
        else:
            self.history = recent
            self._squeeze()
        self.room -= sum(map(TOKENS, self.history))

    def _capped(self, history: list[Entry], most: int | None, counts_turn: bool) -> list[Entry]:
        """No cap cuts into the running turn."""
        if most is None:
            return history
        turn = len(history)
        if self.question and not self.answered():
            turn = bisect_left(history, self.question.seq, key=SEQ)
        if counts_turn:
            most -= len(self.fixed) + sum(entry.size for entry in history[turn:])
        sizes = list(accumulate([entry.size for entry in reversed(history[:turn])]))
        n = turn - bisect_right(sizes, most)
        return history[self._exchange_start(history, n) :] if n else history

    def _squeeze(self) -> None:
        """Even the recent messages do not fit."""
        summary, summarized = self.summary, self.summarized
        recent = [self._fitting_alone(entry) for entry in self.history]
        self.history = self._with_longest_results(recent)
        if self._short() > 0 and summary:
            self._shorten_summary()
        if self._short() > 0:
            first = self.newest_within(self.history, self.room)
            if first == len(recent) > 0 and self.history[-1].tokens <= self.room:
                first -= 1  # better without its question than nothing at all
            # What was dropped may have left room for what gave way before it.
            self.history = self.history[first:]
            if summary and not self.summary and self.size(summary) <= -self._short():
                self.summary, self.summarized = summary, summarized
                self.room -= self.size(summary)
            self.history = self._with_longest_results(recent[first:])
        self._clip_quotes()

    def _short(self) -> int:
        tokens: int = sum(map(TOKENS, self.history))
        return tokens - self.room

    def _ladder(self) -> Iterator[int]:
        """Limits come from a short list, so that one turn clips as the last did."""
        limit = self.capacity
        while limit > _SHORTEST_CLIP:
            yield (limit := max(limit * 2 // 3, _SHORTEST_CLIP))

    def _fitting_alone(self, entry: Entry) -> Entry:
        """A message that no giving way could make room for is clipped, and not lost."""
        if _clipped(entry, _SHORTEST_CLIP).tokens <= self.room + self.size(self.summary):
            return entry
        limit = next((n for n in self._ladder() if n <= self.room * 2 // 3), _SHORTEST_CLIP)
        return entry.variant(limit=limit) if limit < (entry.limit or UNLIMITED) else entry

    def _with_longest_results(self, entries: list[Entry]) -> list[Entry]:
        clipped = entries
        for limit in self._ladder():
            if sum(map(TOKENS, clipped)) <= self.room:
                break
            clipped = [_clipped(entry, limit) for entry in entries]
        return clipped

    def _shorten_summary(self) -> None:
        spare = self.size(self.summary) - self._short()
        wrapper = self.size(wording.quoted("summary", Text()))
        self.room += self.size(self.summary)
        self.summary = self._summary(spare - wrapper - 1)
        if spare - wrapper < _SHORTEST_CLIP or self.size(self.summary) > spare:
            self.summary, self.summarized = Text(), None
        self.room -= self.size(self.summary)

    def _clip_quotes(self) -> None:
        limit = self.capacity
        while self.room < 0:
            limit = limit * 2 // 3
            self.room += sum(map(self.size, self.quotes))
            self.quotes = self._quotes(limit)
            if limit < _SHORTEST_CLIP:
                self.quotes, self.quoted = [], []
            self.room -= sum(map(self.size, self.quotes))


def _clipped(entry: Entry, limit: int) -> Entry:
    too_long = any(result and entry.tokens_of(result) > limit for result in entry.results)
    if too_long and limit < (entry.result_limit or UNLIMITED):
        return entry.variant(result_limit=limit)
    return entry


@lru_cache(16)
def filler_tokens(filler: str, count: Counter) -> int:
    return count(filler) + MESSAGE_TOKENS
