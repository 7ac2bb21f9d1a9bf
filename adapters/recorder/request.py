"""A client's request, read: its prompt, its history and its settings."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

from turnlog.adapters.recorder.scanning import Listing, Members, Scanner, Value
from turnlog.adapters.wire.app_markup import apart_from_markup
from turnlog.adapters.wire.responses.sent import RESPONSES
from turnlog.adapters.wire.sent import Wire
from turnlog.adapters.wire.values import as_text
from turnlog.engine.align.keys import REFERENCE, MatchKey, match_key
from turnlog.engine.align.side_calls import Manner
from turnlog.engine.model.errors import InvalidInput, LimitExceeded
from turnlog.engine.model.limits import MAX_NAME_CHARS
from turnlog.engine.model.messages import NewMessage, joined
from turnlog.engine.model.parts import text_of
from turnlog.engine.model.tokens import MESSAGE_TOKENS, estimate, unsure_tokens
from turnlog.engine.request.ports import Element

_MANNER = (
    *("model", "stream", "temperature", "response_format"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
)
_MOST_ELEMENTS = 100_000


class SentElement:
    """One element of a body, read once however often it is sent."""

    __slots__ = ("is_reply", "keys", "messages", "role", "run", "tokens", "unsure", "value")

    def __init__(self, element: Element, has_markup: bool = False) -> None:
        self.role, self.value, self.messages = element
        if has_markup:
            self.messages = [new for old in self.messages for new in apart_from_markup(old)]
        self.keys = [match_key([message]) for message in self.messages]
        self.is_reply = [key.role for key in self.keys] == ["assistant"]
        self.tokens = sum(message.tokens + MESSAGE_TOKENS for message in self.messages)
        if not self.messages:  # it holds tools, and is matched with nothing
            self.tokens = estimate(as_text(self.value))
        self.unsure = sum(map(unsure_tokens, self.messages))
        self.run: tuple[list[SentElement], MatchKey] | None = None

    @property
    def is_instruction(self) -> bool:
        return self.role != "user" and all(key.role == "system" for key in self.keys)


class History:
    """`instructions` are the tools and the system messages that open it, and `elements` the rest.

    `keys` are those of the elements' messages; the assistant's in a row share one. For each
    element, `starts` has the index of its first key, and `totals` the tokens and the unsure ones up
    to its end. `references` has the index and the id of each item that the provider is to fill in.
    """

    def __init__(self) -> None:
        self.instructions: list[SentElement] = []
        self.elements: list[SentElement] = []
        self.keys: list[MatchKey] = []
        self.starts: list[int] = []
        self.totals: list[tuple[int, int]] = []
        self.references: list[tuple[int, str]] = []

    def start(self, count: int) -> History:
        """A copy of its first elements, instructions included, short of any run that may go on."""
        first, end = History(), min(max(count - len(self.instructions), 0), len(self.elements))
        while end and self.elements[end - 1].is_reply:
            end -= 1
        if end:
            first.instructions, first.elements = self.instructions, self.elements[:end]
            first.starts, first.totals = self.starts[:end], self.totals[:end]
            first.keys = self.keys[: self.starts[end - 1] + len(self.elements[end - 1].keys)]
            first.references = [found for found in self.references if found[0] < end]
        return first

    def extend(self, elements: Iterable[SentElement]) -> None:
        keys, run = self.keys, list[SentElement]()
        tokens, unsure = self.totals[-1] if self.totals else (0, 0)
        for sent in elements:
            if not self.elements and sent.is_instruction:
                self.instructions.append(sent)
                continue
            if len(run) > 1 and not sent.is_reply:
                keys[-1] = _key_of_run(run)
            if sent.is_reply:
                run.append(sent)
            else:
                run = []
            self.starts.append(self.starts[-1] if len(run) > 1 else len(keys))
            keys += sent.keys if len(run) <= 1 else ()
            if sent.keys == [REFERENCE]:
                self.references.append((len(self.elements), str(sent.value.get("id"))))
            self.elements.append(sent)
            self.totals.append((tokens := tokens + sent.tokens, unsure := unsure + sent.unsure))
        if len(run) > 1:
            keys[-1] = _key_of_run(run)

    @property
    def total(self) -> tuple[int, int]:
        """The tokens of its elements, and how many of those are unsure."""
        return self.totals[-1] if self.totals else (0, 0)

    def elements_of(self, key: int) -> Sequence[SentElement]:
        """Those that hold the messages which have the key with this index."""
        last = bisect_right(self.starts, key)
        found = self.elements[bisect_left(self.starts, self.starts[last - 1]) : last]
        return [sent for sent in found if sent.messages]


@dataclass(frozen=True)
class ClientRequest:
    """`members` is the whole body. `prompt_field` is a prompt that is apart from the `history`."""

    wire: Wire
    members: Members
    prompt_field: SentElement | None
    history: History

    @property
    def keys(self) -> list[MatchKey]:
        return self.history.keys

    def field(self, name: str) -> Any:
        value = self.members.get(name)
        return value.parsed if isinstance(value, Value) else None

    @property
    def prompt_elements(self) -> list[SentElement]:
        return [*filter(None, [self.prompt_field]), *self.history.instructions]

    @cached_property
    def prompt(self) -> str | None:
        texts = [text_of(m.content) for sent in self.prompt_elements for m in sent.messages]
        return "\n\n".join(texts) if texts else None

    @property
    def model(self) -> str:
        return "".join(filter(str.isprintable, str(self.field("model") or "")[:MAX_NAME_CHARS]))

    @property
    def tools(self) -> list[Any]:
        lists = [self.field("tools"), *(e.value.get("tools") for e in self.history.instructions)]
        return [tool for tools in lists if isinstance(tools, list) for tool in tools]

    @cached_property
    def manner(self) -> Manner:
        tools = len(self.tools)
        settings = as_text([tools, *map(self.field, _MANNER)])
        return Manner(sha256(settings.encode()).hexdigest()[:8], tools)

    @property
    def tokens(self) -> int:
        """By our estimate."""
        tools = self.members.get("tools")
        offered = 0
        if isinstance(tools, Value) and tools.parsed:
            offered = tools.tokens = tools.tokens or estimate(as_text(tools.parsed))
        return offered + sum(sent.tokens for sent in self.prompt_elements) + self.history.total[0]

    @property
    def previous_response(self) -> str | None:
        """The id of a response that the provider is to go on from."""
        id = self.field("previous_response_id")
        return str(id) if id else None

    @property
    def provider_conversation(self) -> str | None:
        """The id of a conversation that the provider holds."""
        named = self.field("conversation") if self.wire is RESPONSES else None
        id = named.get("id") if isinstance(named, dict) else named
        return str(id) if id else None

    @property
    def references(self) -> list[str]:
        """The ids of the items that the provider is to fill in."""
        return [id for _, id in self.history.references]

    @property
    def continues(self) -> bool:
        """Whether the provider holds what comes before the history that was sent."""
        return bool(self.previous_response or self.provider_conversation)

    def messages_of(self, key: int) -> list[NewMessage]:
        found, starts = self.history.elements_of(key), self.history.starts
        if not found[0].is_reply:
            return [found[0].messages[key - starts[bisect_right(starts, key) - 1]]]
        run = [sent.messages[0] for sent in found]
        return [joined(run)] if self.wire.splits_replies and len(run) > 1 else run


class CallReader:
    """For one format. It keeps what it has read, since the next call will send most of it again.

    A coding agent's messages are read `with_markup`.
    """

    def __init__(self, wire: Wire, with_markup: bool) -> None:
        self._wire, self._with_markup, self._scanner = wire, with_markup, Scanner()

    def read(self, body: bytes, default_model: str | None) -> ClientRequest:
        """Raises `InvalidInput`. Whatever else is wrong with it is for the provider to say."""
        wire = self._wire
        members = self._scanner.members(body, wire.history)
        if default_model and "model" not in members:
            members["model"] = Value(default_model)
        listing = _listing(wire, members)
        history = listing.read_before.start(listing.shared) if listing.read_before else History()
        known = len(history.instructions) + len(history.elements)
        history.extend(value.element or self._element(value) for value in listing.values[known:])
        listing.read, listing.read_before = history, None
        prompt, prompt_field = members.get(wire.prompt or ""), None
        if isinstance(prompt, Value) and prompt.parsed:
            prompt_field = prompt.prompt or SentElement(wire.prompt_element(prompt.parsed))
            prompt.prompt = prompt_field
        return ClientRequest(wire, members, prompt_field, history)

    def _element(self, value: Value) -> SentElement:
        wire = self._wire
        if not isinstance(value.parsed, dict | str if wire is RESPONSES else dict):
            raise InvalidInput(f"each element of `{wire.history}` must be an object")
        value.element = sent = SentElement(wire.element(value.parsed), self._with_markup)
        return sent


def _listing(wire: Wire, members: Members) -> Listing:
    listing = members.get(wire.history)
    if wire is RESPONSES and not isinstance(listing, Listing):  # a text alone, or nothing
        given, listing = listing, Listing(b"", 0)
        listing.values = [Value(given.parsed)] if given and isinstance(given.parsed, str) else []
    if not (isinstance(listing, Listing) and (listing.values or wire is RESPONSES)):
        raise InvalidInput(f"the body needs `{wire.history}`, a list of one or more objects")
    if len(listing.values) > _MOST_ELEMENTS:
        raise LimitExceeded(f"`{wire.history}` has over {_MOST_ELEMENTS:,} elements")
    return listing


def _key_of_run(run: list[SentElement]) -> MatchKey:
    known = run[-1].run
    if known is None or known[0] != run:
        known = run[-1].run = (run, match_key([sent.messages[0] for sent in run]))
    return known[1]
