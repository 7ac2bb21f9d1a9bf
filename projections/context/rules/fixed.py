"""What never gives way: the system prompt, tool schemas, pins, the hint and the question."""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.members import may_see
from turnlog.engine.model import events as e
from turnlog.engine.model.tokens import MESSAGE_TOKENS, Counter
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.entry import SEQ, Entry, sendable
from turnlog.projections.context.rules.budget import UNLIMITED, size
from turnlog.projections.context.rules.system import system_text
from turnlog.projections.context.rules.window import Window
from turnlog.projections.context.rules.withheld import Withheld


class Fixed(NamedTuple):
    """`tokens` is all of it but the question."""

    system: Text
    hint: Text
    pins: list[e.MessageAdded]
    tokens: int


def question_of(
    conversation: ConversationAt, window: Window, seq: int, count: Counter
) -> Entry | None:
    """It is never clipped, though its entry in the window may be."""
    if seq < max(conversation.state.cleared, 1):
        return None
    entries = window.entries
    n = bisect_left(entries, seq, key=SEQ)
    if n < len(entries) and entries[n].seq == seq and entries[n].limit is None:
        return entries[n]
    message = conversation.event(seq, e.MessageAdded)
    return Entry(message, count) if sendable(message) else None


def guidance_of(conversation: ConversationAt, question: int) -> e.TurnGuided | None:
    """What a turn's steps added holds for that turn's question alone."""
    seq = conversation.state.guidance
    guidance = conversation.event(seq, e.TurnGuided) if seq else None
    return guidance if guidance and guidance.question == question else None


def fixed_part(
    conversation: ConversationAt,
    guidance: e.TurnGuided | None,
    member: str | None,
    reserved: int,
    room: int,
    withheld: Withheld,
    count: Counter,
) -> Fixed:
    """Without `preserve_system_prompt`, the prompt is left out after the first compaction, or
    when it does not fit the `room`."""
    policy, state = conversation.policy, conversation.state
    pinned = [conversation.event(seq, e.MessageAdded) for seq in state.pins if withheld.sends(seq)]
    pins = [pin for pin in pinned if sendable(pin) and may_see(policy, member, pin)]
    hint = Text()
    if guidance and guidance.hint:
        hint = wording.note(Text.cite(guidance.seq, "hint", guidance.hint))
    others = reserved + size(hint, count) + sum([size(pin_text(pin, count), count) for pin in pins])
    others += filler_tokens(wording.OPENING, count) + filler_tokens(wording.CONTINUE, count)
    keeps_prompt = policy.preserve_system_prompt or state.floor <= state.cleared
    system = system_text(conversation, guidance, own_prompt=keeps_prompt)
    tokens = others + size(system, count)
    if tokens > room and not policy.preserve_system_prompt:
        system = system_text(conversation, guidance, own_prompt=False)
        tokens = others + size(system, count)
    return Fixed(system, hint, pins, tokens)


def pin_text(message: e.MessageAdded, count: Counter) -> Text:
    return wording.quoted("pinned", wording.line(message, UNLIMITED, count))


@lru_cache(16)
def filler_tokens(filler: str, count: Counter) -> int:
    """A history that starts or ends with the assistant gets a few words from the user."""
    return count(filler) + MESSAGE_TOKENS
