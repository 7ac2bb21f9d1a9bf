"""The summary in force, as a request shows it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import HistorySummarized, MessageAdded
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.rules.budget import SHORTEST_CLIP, size

_SHORTEST_REPEAT = 12


class Summary(NamedTuple):
    """`words` are the event's own, and `text` has them inside our tag."""

    event: HistorySummarized | None = None
    words: Text = Text()
    text: Text = Text()
    tokens: int = 0


def summary_of(
    conversation: ConversationAt, sent_anyway: Iterable[MessageAdded], said: Text, count: Counter
) -> Summary:
    """Members who do not share a context get none, since it tells of them all."""
    policy = conversation.policy
    event = conversation.summary
    if not (event and policy.include_history and policy.group_context_sharing):
        return Summary()
    words = Text.cite(event.seq, "text", event.text)
    if said and event.model is None:
        words = _without_lines_of(str(said), words)
    for message in sent_anyway:  # an extracted summary may repeat one word for word
        text = message.text.strip() if message.seq <= event.through else ""
        if len(text) >= _SHORTEST_REPEAT and text in event.text:
            words = words.replace(re.compile(re.escape(text)), "(given in full below)")
    return _worded(event, words, count)


def _without_lines_of(said: str, summary: Text) -> Text:
    """An extracted summary has the user's sentences for the day when those are no longer kept."""

    def is_new(line: str) -> bool:
        sentence = line.partition("]: ")[2].strip()
        return len(sentence) < _SHORTEST_REPEAT or sentence not in said

    text = str(summary)
    lines = [found.span() for found in re.finditer(r".+\n?", text) if is_new(found[0])]
    return Text(*[summary.slice(*span) for span in lines])


def summary_within(summary: Summary, room: int, count: Counter) -> Summary:
    """Clipped or, if too little of it would be left, dropped."""
    for_words = room - size(wording.quoted("summary", Text()), count)
    if summary.event is None or for_words < SHORTEST_CLIP:
        return Summary()
    clipped = _worded(summary.event, wording.clip(summary.words, for_words - 1, count), count)
    return clipped if clipped.tokens <= room else Summary()


def _worded(event: HistorySummarized, words: Text, count: Counter) -> Summary:
    text = wording.quoted("summary", words)
    return Summary(event, words, text, size(text, count))
