"""The unit in which history stays or goes: a message, with the results of any calls it makes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import attrgetter

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.media import Attachment
from turnlog.engine.model.parts import (
    FilePart,
    ImagePart,
    Opaque,
    Reasoning,
    TextPart,
    ToolCall,
    ToolResult,
    parts_of,
    result_of,
)
from turnlog.engine.model.tokens import (
    CALL_TOKENS,
    MESSAGE_TOKENS,
    Counter,
    attachments_of,
    count_words,
    estimate,
    tokens_attached,
    unsure_tokens,
)
from turnlog.engine.request.blocks import AnsweredCall, Attached, Block, Item, merge_text
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.calls import (
    VALID_ID,
    has_valid_arguments,
    valid_arguments,
    valid_name,
)

SEQ = attrgetter("seq")
TOKENS = attrgetter("tokens")
UNSURE = attrgetter("unsure")
_DERIVED = frozenset({"plain_message", "rendered", "digest", "merged", "_worded", "_variants"})


class Entry(Block):
    """A block of the history, worded only when a request needs it.

    `results` has the result of each of `calls`, and `last` is the seq of its last message. It
    `is_interleaved` if other entries began before that. Text past `limit` tokens, and results past
    `result_limit`, are clipped. Its `withheld` messages are placeholders. `size` counts its
    messages, and `unsure` its attachments' and reasoning's tokens.
    """

    message: MessageAdded
    seq: int
    last: int
    is_interleaved = False
    calls: Sequence[ToolCall] = ()
    results: Sequence[MessageAdded | None] = ()
    limit: int | None = None
    result_limit: int | None = None
    own_ids = True
    without_calls = False
    without_attachments = False
    withheld: frozenset[int] = frozenset()
    size = 1
    unsure = 0
    merged: tuple[list[Block], Block] | None = None
    """If it follows blocks of the same role: those with it, and the one that they make."""
    _worded = False
    _variants: dict[object, Entry] | None = None

    def __init__(self, message: MessageAdded, count: Counter) -> None:
        self.message, self.count = message, count
        fields = message.__dict__  # twice as quick as a model's attributes, and this is hot
        self.seq = self.last = fields["seq"]
        content, role = fields["content"], fields["role"]
        self.role = "assistant" if role == "assistant" else "user"
        if type(content) is str and (
            role == "assistant" or (role == "user" and not fields["member"])
        ):
            self.plain_message = {"role": role, "content": content}
            self.tokens = MESSAGE_TOKENS + (message.tokens if count is estimate else count(content))
        else:
            self.calls = message.tool_calls
            self.results = [None] * len(self.calls)
            self._measure()

    def with_result(self, call: int, result: MessageAdded, is_adjacent: bool) -> Entry:
        results = list(self.results)
        results[call] = result
        is_interleaved = self.is_interleaved or not is_adjacent
        return self._copy(results=results, last=result.seq, is_interleaved=is_interleaved)

    def variant(self, **changes: object) -> Entry:
        """The same entry sent another way. Kept, so that it is rendered once."""
        if self._variants is None:
            self._variants = {}
        key = tuple(changes.items())
        if key not in self._variants:
            self._variants[key] = self._copy(**changes)
        return self._variants[key]

    def _copy(self, **changes: object) -> Entry:
        twin = object.__new__(Entry)
        kept = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        twin.__dict__ = kept | changes
        if twin.without_calls:
            twin.last = twin.seq if twin.is_interleaved else twin.last
            twin.calls = twin.results = ()
        twin._measure()
        return twin

    @property
    def seqs(self) -> list[int]:
        return [message.seq for message in (self.message, *self.results) if message]

    def clipped(self) -> list[int]:
        """The seqs of its messages that are not sent whole."""
        limits = [(self.message, self.limit), *((r, self.result_limit) for r in self.results)]
        return [
            message.seq
            for message, limit in limits
            if message and limit is not None and self.tokens_of(message) > limit
        ]

    def tokens_of(self, message: MessageAdded) -> int:
        if message.seq in self.withheld:
            names = [CALL_TOKENS + self.count(call.name + "{}") for call in message.tool_calls]
            return sum(names) or self.count(wording.WITHHELD)
        if self.without_attachments and message is self.message:
            placeholders = len(attachments_of(message.content)) * [wording.NO_ATTACHMENT]
            return count_words(message.content, self.count) + self.count("\n\n".join(placeholders))
        return tokens_of(message, self.count)

    @property
    def ids(self) -> list[str]:
        """Each call's own id, unless a provider would refuse it."""
        given = [call.id for call in self.calls]
        return [
            id
            if self.own_ids and VALID_ID.fullmatch(id) and id not in given[:n]
            else self.stand_in_id(n)
            for n, id in enumerate(given)
        ]

    def stand_in_id(self, call: int) -> str:
        return f"call_{self.seq}_{call}"

    def _measure(self) -> None:
        message, count = self.message, self.count
        tokens = self.tokens_of(message)
        if self.without_calls:
            tokens = count(message.text)
        if self.limit is not None:
            tokens = min(tokens, self.limit)
        tokens += self._wrapping_tokens()
        if message.role == "system":
            tokens += count(str(wording.note(Text())))
        elif wording.has_label(message):
            tokens += count(str(wording.labelled(message, Text())))
        for result in self.results:
            size = self.tokens_of(result) if result else count(wording.NO_RESULT)
            if result and self.result_limit is not None:
                size = min(size, self.result_limit)
            tokens += MESSAGE_TOKENS + size
        self.tokens = MESSAGE_TOKENS + tokens
        self.size = 1 + len(self.results)
        self.unsure = 0 if self.without_attachments else min(unsure_tokens(message), tokens)

    def _wrapping_tokens(self) -> int:
        """What we add around a text file, and around arguments that are not valid."""
        total, count = 0, self.count
        for n, part in enumerate(parts_of(self.message.content)):
            if isinstance(part, FilePart) and part.text is not None:
                total += count(str(wording.text_file(self.seq, n, FilePart(name=part.name))))
            elif isinstance(part, ToolCall) and self.calls and not has_valid_arguments(part):
                wrapped = str(valid_arguments(self.seq, n, part))
                more = count(wrapped) - count(part.arguments)
                total += min(more, self.limit or more)
        return total

    def body(self) -> tuple[Sequence[Item], Sequence[AnsweredCall]]:
        if not self._worded:
            runs = [merge_text(run) for run in self._runs()]
            content = self._labelled([item for run in runs for item in run])
            self._body, self._worded = (content, self._calls(accumulate(map(len, runs)))), True
        return self._body

    def _runs(self) -> list[list[Item]]:
        """Its content before the first call, and after each."""
        message, seq = self.message, self.seq
        if seq in self.withheld:
            return []
        if self.limit is not None and self.tokens_of(message) > self.limit:
            share = self.limit // (1 + len(self.calls))
            return [[wording.clip(wording.readable(message, calls=False), share, self.count)]]
        if isinstance(message.content, str):
            return [[Text.cite(seq, "content", message.content)]]
        runs: list[list[Item]] = [[]]
        for n, part in enumerate(message.content):
            if isinstance(part, ToolCall):
                runs += [] if self.without_calls else [[]]
            elif not isinstance(part, ToolResult):
                runs[-1].append(self._item(n, part))
        return runs

    def _item(self, number: int, part: TextPart | Attachment | Reasoning | Opaque) -> Item:
        if isinstance(part, TextPart):
            return Text.cite(self.seq, f"content.{number}.text", part.text)
        if isinstance(part, FilePart) and part.text is not None:
            return wording.text_file(self.seq, number, part)
        if self.without_attachments and isinstance(part, Attachment):
            return Text(wording.NO_ATTACHMENT)
        return Attached(part, self.seq, number)

    def _labelled(self, items: list[Item]) -> list[Item]:
        if self.message.role == "system":
            return [wording.note(_text(items))]
        if wording.has_label(self.message):
            media = [item for item in items if not isinstance(item, Text)]
            return [wording.labelled(self.message, _text(items)), *media]
        return items

    def _calls(self, positions: Iterator[int]) -> list[AnsweredCall]:
        if not self.calls:
            return []
        numbers = [n for n, part in enumerate(self.message.parts) if isinstance(part, ToolCall)]
        return [
            AnsweredCall(
                id,
                valid_name(call),
                *self._arguments(number, call),
                *self._result(result),
                position=next(positions, None),
            )
            for id, number, call, result in zip(
                self.ids, numbers, self.calls, self.results, strict=True
            )
        ]

    def _arguments(self, number: int, call: ToolCall) -> tuple[Text, Text | None]:
        """With whatever the provider attached to the call."""
        extra = Text.cite(self.seq, f"content.{number}.extra", call.extra) if call.extra else None
        if self.seq in self.withheld:
            return Text("{}"), extra
        if self.limit is not None and self.count(call.arguments) > self.limit // (
            2 * len(self.calls)
        ):
            return Text(f'{{"clipped":"{len(call.arguments)} characters"}}'), extra
        return valid_arguments(self.seq, number, call), extra

    def _result(self, result: MessageAdded | None) -> tuple[Text, bool]:
        """With whether the call failed."""
        if result is None or result.seq in self.withheld:
            return Text(wording.WITHHELD if result else wording.NO_RESULT), True
        text = wording.readable(result)
        if self.result_limit is not None:
            text = wording.clip(text, self.result_limit, self.count)
        part = result_of(result.content)
        return text, part is not None and part.outcome != "ok"


def tokens_in(entries: Iterable[Entry]) -> int:
    total: int = sum(map(TOKENS, entries))
    return total


def tokens_of(message: MessageAdded, count: Counter) -> int:
    if count is estimate:
        return message.tokens
    return count_words(message.content, count) + tokens_attached(message)


def sendable(message: MessageAdded) -> bool:
    """Whether a message has anything that a provider would accept."""
    content = message.content
    if message.status in ("rejected", "refused"):
        return False
    if type(content) is str:  # an erased message has none
        return content != "" and not content.isspace()
    return message.usable and any(
        isinstance(part, ToolCall | ToolResult)
        or (isinstance(part, TextPart) and part.text.strip())
        or (isinstance(part, ImagePart | FilePart) and message.role == "user")
        for part in content
    )


def _text(items: Sequence[Item]) -> Text:
    return Text.join("\n\n", [item for item in items if isinstance(item, Text)])
