"""The recorded messages that a call may be sending again. Their number follows the call's size."""

from itertools import islice
from typing import NamedTuple

from turnlog.adapters.gateway.call import Gist, gist_of
from turnlog.engine.events import MessageAdded, RequestRecorded, Span
from turnlog.engine.log.head import Head
from turnlog.engine.log.visible import visible_messages

_SPARE_MESSAGES = 8
_LARGEST_PAGE = 1_000


class Known(NamedTuple):
    """Known messages with the same `stretch` have no other message between them."""

    message: MessageAdded
    gist: Gist
    stretch: int


def known_messages(head: Head, sent: int, near: int = 0) -> list[Known]:
    """Oldest first: the newest messages, those of the last request, and those before seq `near`."""
    newest = _newest(head, head.state.seq, sent)
    if not newest:
        return []
    recent = newest[0].seq
    spans = [(recent, head.state.seq), *_last_sent(head)]
    if 0 < near < recent and (earlier := _newest(head, near, sent)):
        following = islice(visible_messages(head, near, page=sent), sent)
        spans.append((earlier[0].seq, max([near, *(message.seq for message in following)])))
    known = []
    for stretch, (first, last) in enumerate(_merged(spans)):
        messages = [*visible_messages(head, first - 1, min(last, recent - 1))]
        messages += newest if last >= recent else ()
        known += [Known(message, gist_of(message), stretch) for message in messages]
    return known


def _newest(head: Head, through: int, sent: int) -> list[MessageAdded]:
    wanted = sent + _SPARE_MESSAGES
    messages = visible_messages(head, 0, through, backwards=True, page=min(wanted, _LARGEST_PAGE))
    return list(islice(messages, wanted))[::-1]


def _last_sent(head: Head) -> list[Span]:
    if not head.state.request:
        return []
    account = head.event(head.state.request, RequestRecorded).account
    return [(first, last) for first, last, fate in account if fate in ("verbatim", "clipped")]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged
