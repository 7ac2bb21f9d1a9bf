"""The account of a context that a client built: what became of each recorded message."""

from operator import attrgetter

from turnlog.engine.align.keys import REFERENCE, MatchKey, match_key
from turnlog.engine.align.known import Known
from turnlog.engine.align.mirror import Mirror
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import MessageAdded, RequestRecorded
from turnlog.engine.model.fates import Fate
from turnlog.engine.request.account import Account, last_account, whole_account

Range = tuple[int, int, Fate]

_READ_BY_PROVIDER = ("verbatim", "clipped", "changed_by_client", "held_by_provider")


def account_of(conversation: ConversationAt, mirror: Mirror, held: Account) -> Account:
    """After `mirror.record`. `held` is what the provider has from earlier calls."""
    ranges, recorded = list(held), mirror.recorded()
    if recorded and mirror.alignment.is_exact and recorded[0].run == recorded[-1].run:
        ranges.append((recorded[0].seq, recorded[-1].messages[-1].seq, "verbatim"))
    else:
        ranges += _ranges_sent(mirror)
    if compaction := next(filter(attrgetter("is_compaction"), reversed(recorded)), None):
        ranges = _compacted_before(compaction.seq, ranges)
    return [(1, conversation.state.seq, "not_resent"), *ranges]


def held_through(conversation: ConversationAt, reply: MessageAdded, shown_as: int) -> Account:
    """What a provider holds that goes on from a reply: that, and all that its request had.

    `shown_as` is the reply's seq in the history, which is another if it had to be added again.
    """
    if reply.request == conversation.state.request:
        account = last_account(conversation)
    else:
        account = whole_account(conversation, conversation.event(reply.request, RequestRecorded))
    ranges: list[Range] = []
    for first, last, fate in sorted([*account[1:], (reply.seq, shown_as, "verbatim")]):
        if fate in _READ_BY_PROVIDER:
            if ranges and ranges[-1][2] == "held_by_provider":
                is_adjacent = not any(conversation.oldest(MessageAdded, ranges[-1][1], first - 1))
                first = ranges.pop()[0] if is_adjacent else first
            ranges.append((first, last, "held_by_provider"))
        elif fate == "compacted_by_provider":
            ranges.append((first, last, fate))
    return _compacted_before(reply.seq, ranges) if Known.of([reply], 0).is_compaction else ranges


def _ranges_sent(mirror: Mirror) -> list[Range]:
    ranges: list[Range] = []
    before = None
    for place, n in sorted((place, n) for n, place in mirror.alignment.places.items()):
        known, key = mirror.known[place], mirror.sent.keys[n]
        fate = _fate(key, known.key)
        first = ranges.pop()[0] if before == (place - 1, known.run, fate) else known.seq
        ranges.append((first, known.messages[-1].seq, fate))
        before = (place, known.run, fate)
        if fate == "clipped" and len(known.messages) > 1:
            ranges += _whole_and_missing(known, key)
            before = None
    return ranges


def _fate(sent: MatchKey, recorded: MatchKey) -> Fate:
    if sent == recorded:
        return "verbatim"
    if sent == REFERENCE:
        return "held_by_provider"
    return "clipped" if sent.is_cut_from(recorded) else "changed_by_client"


def _whole_and_missing(known: Known, sent: MatchKey) -> list[Range]:
    """Of several messages in a row, the client may have sent just one."""
    keys = [match_key([message]) for message in known.messages]
    if sent not in keys:
        return []
    return [
        (message.seq, message.seq, "verbatim" if key == sent else "not_resent")
        for message, key in zip(known.messages, keys, strict=True)
    ]


def _compacted_before(seq: int, ranges: list[Range]) -> list[Range]:
    """The provider reads its own summary in place of all that comes before it."""
    parts: list[Range] = []
    for first, last, fate in ranges:
        parts += [
            (first, min(last, seq - 1), "compacted_by_provider"),
            (max(first, seq), last, fate),
        ]
    return [part for part in parts if part[0] <= part[1]]
