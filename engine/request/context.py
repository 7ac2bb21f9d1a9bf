"""What a model is to see, before any provider's format is applied."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from turnlog.engine.model.events import HistoryKept, MessageAdded, RequestRecorded, Span
from turnlog.engine.model.fates import Fate
from turnlog.engine.request.blocks import Block
from turnlog.engine.request.chat_format import chat_messages, system_message
from turnlog.engine.request.text import Text

_PLAIN_MESSAGE = attrgetter("plain_message")


class Sample(NamedTuple):
    """The earlier messages that a probe sends, to find out which of them a provider refuses."""

    messages: Collection[int]
    with_attachments: bool = True


class ContextSpec(NamedTuple):
    """What a context is for: which model, beside how many tokens of tool schemas.

    `question` is the user message that it answers, if not the newest. A `preview` may end on
    the assistant's words, which a request may not. `limit` is a lower budget that is being tried.
    Unless it `compacts`, what does not fit is only left out, so that nothing changes for good.
    The messages with the seqs in `tail` follow the context, and are no part of it.
    """

    model: str | None = None
    reserved: int = 0
    question: int = 0
    preview: bool = False
    limit: int = 0
    compacts: bool = True
    sample: Sample | None = None
    tail: tuple[int, ...] = ()


class Recalled(NamedTuple):
    """An old message that bears on the question, and why.

    With `spans`, only those stretches of its readable text are sent.
    """

    message: MessageAdded
    reason: str
    spans: Sequence[Span] = ()


def recalled_by(request: RequestRecorded, messages: Iterable[MessageAdded]) -> list[Recalled]:
    """Those of the messages that a request recalled, as it did."""
    reasons = dict(zip(request.recalled, request.recall_reasons, strict=False))
    return [
        Recalled(
            message,
            reasons.get(message.seq, ""),
            [(start, end) for seq, start, end in request.excerpts if seq == message.seq],
        )
        for message in messages
    ]


class Recollection(NamedTuple):
    """What recall found, when the conversation's newest stored event had this `hash`."""

    recalled: Sequence[Recalled]
    embedder: str = ""
    hash: bytes = b""


class KeptSent(NamedTuple):
    """What a context has of the `history.kept` event at `seq`.

    `seqs` are of all the messages and stubs' events, and `whole` of the messages sent in full.
    """

    seq: int = 0
    seqs: Collection[int] = ()
    whole: Collection[int] = ()
    latest_tokens: int = 0


@dataclass(slots=True)
class Context:
    """What a model sees: `messages`, which come to `tokens`, within `budget` (0 for none)."""

    system: Text
    blocks: list[Block]
    tokens: int
    estimate: int
    budget: int = 0
    question: int = 0
    summary: int = 0
    account: Sequence[tuple[int, int, Fate]] = ()
    recalled: Sequence[Recalled] = ()
    passages: Sequence[int] = ()
    """Which of the retrieved passages fitted."""
    start: int = 0
    """The seq from which history is sent."""
    due: int = 0
    """If compaction is due, the last seq that it should take."""
    recall_room: int = 0
    """The tokens that recall could use, if it is still to be done."""
    embedder: str = ""
    """Why recall went by words alone, or partly so."""
    kept: KeptSent = KeptSent()  # noqa: RUF009 (it is immutable)
    keeping: HistoryKept | None = None
    """An event to record before this context is built again. It has no seq or time yet."""
    unsure: int = 0
    """How much of the estimate a provider may count very differently."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        """OpenAI-style messages, made afresh on each call."""
        blocks = self.blocks
        try:
            messages = [*map(dict.copy, map(_PLAIN_MESSAGE, blocks))]
        except TypeError:  # some have more than text
            messages = [message for block in blocks for message in _messages_of(block)]
        if self.system:
            messages.insert(0, system_message(str(self.system)))
        return messages


def _messages_of(block: Block) -> list[dict[str, Any]]:
    if block.plain_message:
        return [block.plain_message.copy()]
    messages: list[dict[str, Any]] = orjson.loads(b"[%b]" % block.piece(chat_messages).data)
    return messages
