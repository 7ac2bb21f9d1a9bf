"""The display history: every message as people saw it, whatever the model was later shown."""

from collections.abc import Iterator
from itertools import islice

from turnlog.engine.decide.lease import unfinished_reply
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.store import LAST_SEQ
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.events import ConversationRenamed, HistorySummarized, MessageAdded

UNTITLED = "Untitled"
_TITLE_CHARACTERS = 20


def history(
    conversation: ConversationAt,
    now: int | None,
    limit: int | None = None,
    before: int | None = None,
    after: int | None = None,
) -> list[MessageAdded]:
    """Oldest first. With a `limit`: the first after `after` if that is given, else the newest."""
    if limit is None:
        return list(
            all_messages(conversation, now, after or 0, LAST_SEQ if before is None else before)
        )
    before = LAST_SEQ if before is None else before
    if after is not None:
        return list(islice(all_messages(conversation, now, after, before, limit or 1), limit))
    newest = visible_messages(
        conversation, 0, before - 1, backwards=True, page=min(limit, 1_000) or 1
    )
    page = [*reversed(list(islice(newest, limit))), *_unfinished(conversation, now, 0, before)]
    return page[len(page) - limit :] if len(page) > limit else page


def all_messages(
    conversation: ConversationAt,
    now: int | None,
    after: int = 0,
    before: int = LAST_SEQ,
    page: int = 200,
) -> Iterator[MessageAdded]:
    """`now` tells a live turn from a dead one; None, for a past point, takes it as live."""
    yield from visible_messages(conversation, after, before - 1, page=min(page, 1_000))
    yield from _unfinished(conversation, now, after, before)


def _unfinished(
    conversation: ConversationAt, now: int | None, after: int, before: int
) -> list[MessageAdded]:
    reply = unfinished_reply(conversation, now)
    return [reply] if reply and after < reply.seq < before else []


def title(conversation: ConversationAt) -> str:
    try:
        return _title(conversation)
    except DamagedEvent:  # whoever reads the history is told
        return UNTITLED


def _title(conversation: ConversationAt) -> str:
    state = conversation.state
    if state.title and (given := conversation.event(state.title, ConversationRenamed).title):
        return given
    if not state.first_question:
        return UNTITLED
    text = " ".join(conversation.event(state.first_question, MessageAdded).text[:2_000].split())
    if text.isascii():
        return text[:_TITLE_CHARACTERS] or UNTITLED
    import regex

    # Whole graphemes, so that no flag, family or accent is cut in two.
    return "".join(match[0] for match in islice(regex.finditer(r"\X", text), _TITLE_CHARACTERS))


def summaries(
    conversation: ConversationAt, after: int, through: int | None
) -> list[HistorySummarized]:
    found = []
    summary = conversation.summary
    while summary and summary.through > after:
        if through is None or summary.through <= through:
            found.append(summary)
        earlier = conversation.events_at([summary.previous] if summary.previous else []).values()
        summary = next((e for e in earlier if isinstance(e, HistorySummarized)), None)
    return found[::-1]
