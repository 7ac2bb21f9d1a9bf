"""The earlier messages that the question points back at. They are the last to be clipped."""

from collections.abc import Sequence
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.rules.budget import UNLIMITED, clip_limits, size
from turnlog.projections.context.rules.withheld import Withheld


class Quotes(NamedTuple):
    messages: Sequence[MessageAdded] = ()
    texts: Sequence[Text] = ()
    tokens: int = 0


def quotes_of(
    conversation: ConversationAt, question: MessageAdded, withheld: Withheld, count: Counter
) -> Quotes:
    messages = [
        message
        for seq in question.quotes
        if (message := conversation.event(seq, MessageAdded)).usable
        and withheld.sends(seq)
        and seq not in Withdrawn(conversation, seq)
    ]
    return _worded(messages, UNLIMITED, count)


def quotes_within(quotes: Quotes, room: int, capacity: int, count: Counter) -> Quotes:
    for limit in clip_limits(capacity):
        if quotes.tokens <= room:
            break
        quotes = _worded(quotes.messages, limit, count)
    return quotes if quotes.tokens <= room else Quotes()


def _worded(messages: Sequence[MessageAdded], limit: int, count: Counter) -> Quotes:
    lines = [wording.dated([m], [wording.line(m, limit, count)]) for m in messages]
    texts = [wording.quoted("quote", line) for line in lines]
    return Quotes(messages, texts, sum([size(text, count) for text in texts]))
