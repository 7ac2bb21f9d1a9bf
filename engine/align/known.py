"""The recorded messages that a call may be sending again. Their number follows the call's size."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from turnlog.engine.align.keys import MatchKey, match_key
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import merged_spans, visible_messages
from turnlog.engine.model.events import MessageAdded, RequestRecorded, Span
from turnlog.engine.model.parts import Opaque, parts_of
from turnlog.engine.request.account import last_account

_SPARE_MESSAGES = 8
_LARGEST_PAGE = 1_000
_HELD_BY_CLIENT = ("verbatim", "clipped", "changed_by_client", "compacted_by_provider")


class Known(NamedTuple):
    """One message, or the assistant's in a row. No message is missing within one `run`.

    Clients drop unfinished replies and their own passing notes, and mean nothing by it: those
    `may_be_skipped`. One that `is_compaction` holds the provider's summary of all before it.
    """

    messages: Sequence[MessageAdded]
    key: MatchKey
    run: int
    may_be_skipped: bool
    is_compaction: bool

    @classmethod
    def of(cls, messages: Sequence[MessageAdded], run: int, key: MatchKey | None = None) -> "Known":
        first = messages[0]
        parts = (part for message in messages for part in parts_of(message.content))
        return cls(
            messages,
            key or match_key(messages),
            run,
            first.status != "completed" or first.role == "system",
            any(isinstance(part, Opaque) and part.name == "compaction" for part in parts),
        )

    @property
    def seq(self) -> int:
        return self.messages[0].seq


class Mirrored(NamedTuple):
    """What was `known` after a call that sent `sent` messages, through a seq. It spares the next
    call reading them again, and holds for as long as nothing else is withdrawn."""

    known: list[Known]
    sent: int
    seq: int
    withdrawals: int


def known_messages(conversation: ConversationAt, sent: int, near: int = 0) -> list[Known]:
    """Oldest first: the newest messages, those of the last request, and those before seq `near`."""
    last: Mirrored | None = conversation.mirrored
    if last and last.known and last.withdrawals == conversation.state.withdrawals:
        since = list(islice(visible_messages(conversation, last.seq), _LARGEST_PAGE))
        # A client that sends much more or much less than it did needs other messages.
        is_enough = sent <= last.sent + len(since) + _SPARE_MESSAGES
        is_little = len(last.known) <= 2 * (sent + _SPARE_MESSAGES) and len(since) < _LARGEST_PAGE
        if is_enough and is_little and not 0 < near <= last.seq:
            return extended(last.known.copy(), since, last.known[-1].run)
    return _read(conversation, sent, near)


def extended(known: list[Known], messages: Iterable[MessageAdded], run: int) -> list[Known]:
    """The same list, with the messages that follow."""
    steps: list[list[MessageAdded]] = []
    for message in messages:
        if not steps and known and known[-1].run == run and _goes_on(known[-1].messages, message):
            steps.append(list(known.pop().messages))
        if steps and _goes_on(steps[-1], message):
            steps[-1].append(message)
        else:
            steps.append([message])
    known += [Known.of(step, run) for step in steps]
    return known


def _goes_on(step: Sequence[MessageAdded], message: MessageAdded) -> bool:
    return all(m.role == "assistant" and m.status == "completed" for m in (step[-1], message))


def _read(conversation: ConversationAt, sent: int, near: int) -> list[Known]:
    newest = _newest(conversation, conversation.state.seq, sent)
    if not newest:
        return []
    recent = newest[0].seq
    spans = [(recent, conversation.state.seq), *_last_sent(conversation)]
    if 0 < near < recent and (earlier := _newest(conversation, near, sent)):
        following = islice(visible_messages(conversation, near, page=sent), sent)
        spans.append((earlier[0].seq, max([near, *(message.seq for message in following)])))
    known: list[Known] = []
    for run, (first, last) in enumerate(merged_spans(spans)):
        messages = [*visible_messages(conversation, first - 1, min(last, recent - 1))]
        extended(known, messages + (newest if last >= recent else []), run)
    return known


def last_keys(conversation: ConversationAt, through: int, count: int) -> list[MatchKey]:
    """The keys of the last messages up to a seq, without those that a client may skip."""
    messages = visible_messages(conversation, 0, through, backwards=True, page=8)
    kept = (m for m in messages if m.status == "completed" and m.role != "system")
    return [known.key for known in extended([], _newest_of(kept, count), 0)]


def _newest(conversation: ConversationAt, through: int, sent: int) -> list[MessageAdded]:
    wanted = sent + _SPARE_MESSAGES
    page = min(wanted + 1, _LARGEST_PAGE)
    return _newest_of(visible_messages(conversation, 0, through, True, page), wanted)


def _newest_of(newest_first: Iterable[MessageAdded], wanted: int) -> list[MessageAdded]:
    """Oldest first. The assistant's in a row count as one."""
    found: list[MessageAdded] = []
    for message in newest_first:
        wanted -= not (found and _goes_on(found, message))
        if wanted < 0:
            break
        found.append(message)
    return found[::-1]


def _last_sent(conversation: ConversationAt) -> list[Span]:
    account = last_account(conversation)
    return [(first, last) for first, last, fate in account if fate in _HELD_BY_CLIENT]


def resends_history(conversation: ConversationAt) -> bool:
    """Whether the client's last call had an earlier reply in it."""
    seq = conversation.state.request
    if not (seq and conversation.event(seq, RequestRecorded).is_clients):
        return False
    for first, last, _ in last_account(conversation)[1:]:
        sent = islice(visible_messages(conversation, first - 1, last, page=8), 8)
        if any(message.role == "assistant" for message in sent):
            return True
    return False
