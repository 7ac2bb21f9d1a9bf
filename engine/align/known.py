"""The recorded messages that a call may be sending again. Their number follows the call's size."""

from itertools import islice
from typing import NamedTuple

from turnlog.engine.align.keys import MatchKey, match_key
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model.events import MessageAdded, RequestRecorded, Span
from turnlog.engine.request.account import whole_account

_SPARE_MESSAGES = 8
_LARGEST_PAGE = 1_000


class Known(NamedTuple):
    """Known messages with the same `run` have no other message between them."""

    message: MessageAdded
    key: MatchKey
    run: int


def known_messages(conversation: ConversationAt, sent: int, near: int = 0) -> list[Known]:
    """Oldest first: the newest messages, those of the last request, and those before seq `near`."""
    newest = _newest(conversation, conversation.state.seq, sent)
    if not newest:
        return []
    recent = newest[0].seq
    spans = [(recent, conversation.state.seq), *_last_sent(conversation)]
    if 0 < near < recent and (earlier := _newest(conversation, near, sent)):
        following = islice(visible_messages(conversation, near, page=sent), sent)
        spans.append((earlier[0].seq, max([near, *(message.seq for message in following)])))
    known = []
    for run, (first, last) in enumerate(_merged(spans)):
        messages = [*visible_messages(conversation, first - 1, min(last, recent - 1))]
        messages += newest if last >= recent else ()
        known += [Known(message, match_key(message), run) for message in messages]
    return known


def _newest(conversation: ConversationAt, through: int, sent: int) -> list[MessageAdded]:
    wanted = sent + _SPARE_MESSAGES
    messages = visible_messages(
        conversation, 0, through, backwards=True, page=min(wanted, _LARGEST_PAGE)
    )
    return list(islice(messages, wanted))[::-1]


def _last_sent(conversation: ConversationAt) -> list[Span]:
    if not conversation.state.request:
        return []
    account = whole_account(
        conversation, conversation.event(conversation.state.request, RequestRecorded)
    )
    return [(first, last) for first, last, fate in account if fate in ("verbatim", "clipped")]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged
