"""The audit: any past request, byte for byte, and what it did with each earlier message."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Literal

import orjson

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.members import is_for
from turnlog.engine.log.snapshots import SNAPSHOT_EVERY, restore_snapshot
from turnlog.engine.log.visible import Withdrawn
from turnlog.engine.model import events as e
from turnlog.engine.model import fates
from turnlog.engine.model.errors import DamagedEvent, NotFound
from turnlog.engine.model.parts import Removal
from turnlog.engine.model.tokens import estimate
from turnlog.engine.request.account import whole_account
from turnlog.engine.request.ports import ReadRequest, RequestReader
from turnlog.engine.request.recipe import rebuild
from turnlog.projections.context.entry import sendable
from turnlog.projections.context.rules.kept import stubs_in_force
from turnlog.projections.context.wording import readable
from turnlog.projections.sections import Section, section_of

Fate = fates.Fate | Literal["withdrawn", "rejected", "erased", "empty", "unread"]
Range = tuple[int, int, Fate]
_EVENTS_IN_A_REPLY = 4_096
_WORDS_OF_A_REASON = 4
_REQUESTS_BACK = 500
"""How far a diff looks for a request of the same purpose."""
SENT: frozenset[Fate] = frozenset(
    {"verbatim", "pinned", "clipped", "without_attachments", "quoted", "recalled", "kept", "latest"}
)
MEANINGS: dict[Fate, str] = {
    "verbatim": "sent word for word",
    "pinned": "sent because it is pinned",
    "clipped": "sent in part: cut to fit, or by the client",
    "without_attachments": "sent without its attachments, which the provider refused",
    "unread": "sent, but the provider counted too few tokens to have read it",
    "quoted": "sent because the question quotes it",
    "recalled": "brought back because it bears on the question",
    "kept": "stays though it is old, since these are the user's own words",
    "latest": "stays though it is old, as one of the latest steps or readings of a file",
    "stubbed": "stands as a stub: the start of its call, and the names that its result showed",
    "summarized": "stands under the summary",
    "changed_by_client": "the client cut or changed it, and sent other text in its place",
    "held_by_provider": "not in these bytes: the provider held it from an earlier call",
    "compacted_by_provider": "the provider read its own summary in place of it",
    "truncated": "left out: compacted with no summary",
    "outside_window": "left out: older than what the window or budget allows",
    "cleared": "left out: the context was cleared after it",
    "history_off": "left out: the policy sends no history",
    "tools_off": "left out: the policy sends no earlier tool calls",
    "other_member": "left out: it belongs to another member",
    "unpaired": "left out: a result with no open call before it",
    "withheld": "left out: the provider refused it",
    "not_resent": "left out: the client did not send it",
    "not_needed": "left out: this request had no use for it",
    "withdrawn": "left out: retracted, edited or regenerated",
    "rejected": "left out: blocked by moderation",
    "erased": "erased by a purge",
    "empty": "left out: nothing in it can be sent",
}


@dataclass(frozen=True, slots=True)
class Accounted:
    """One earlier message. For a recalled one, `reason` is the words that it shares."""

    message: e.MessageAdded
    fate: Fate
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Diff:
    """From the request before, of the same purpose (`previous`, 0 if there is none).

    The first `shared` sections are the same in both, and can come from the provider's cache. If
    `prefix_broken`, the earlier request went on differently from there.
    """

    previous: int
    shared: int
    shared_tokens: int
    prefix_broken: bool
    removed: Sequence[Section]
    added: Sequence[Section]
    changed_settings: Sequence[str]


class Audit:
    """A request as it was sent. `verified` says that `body` matches the recorded digest.

    If `erased`, a purge took some of it, and `body` shows the rest. If `prepared`, it was handed
    to the caller's own client, and we did not see it leave. If it `leans_on_provider`, the model
    also saw what the provider held, of which we know only what we recorded. `embedder` is `slow`
    or `down` if recall went by words alone, and `behind` if some messages had no vectors yet.
    """

    def __init__(
        self, conversation: ConversationAt, event: e.RequestRecorded, read: RequestReader
    ) -> None:
        self._conversation, self.event, self._read_request = conversation, event, read
        self.body, self.verified, self.erased = rebuild(conversation, event)
        self.n, self.purpose, self.sha256 = event.n, event.purpose, event.sha256
        self.prepared, self.model, self.tokens = event.prepared, event.model, event.tokens
        self.leans_on_provider, self.embedder = event.leans_on_provider, event.embedder or None

    @property
    def time(self) -> datetime:
        return self.event.time

    @cached_property
    def ranges(self) -> Sequence[Range]:
        """(first seq, last seq, fate), each overriding those before it."""
        ranges = whole_account(self._conversation, self.event)
        through = self._unread.unread_through if self._unread else 0
        return [
            part
            for span in ranges
            for listed in self._listed(span)
            for part in _apart_from_unread(listed, through)
        ]

    def _listed(self, span: Range) -> list[Range]:
        """A range of what was kept holds only for the messages that its event lists."""
        first, last, fate = span
        if fate not in ("kept", "latest", "stubbed"):
            return [span]
        kept = self._conversation.event(self.event.kept, e.HistoryKept)
        if fate == "stubbed":
            then = self._conversation.at(self.event.seq)
            seqs = [seq for block in stubs_in_force(then, kept) for seq in block.stubbed]
        else:
            steps = [seq for call, _, result in kept.latest for seq in (call, result)]
            seqs = list(kept.words) if fate == "kept" else steps
        seqs = [seq for seq in seqs if first <= seq <= last]
        return [(seq, seq, fate) for seq in seqs]

    @property
    def tokens_read(self) -> int | None:
        """The provider's count, if that shows that it silently dropped part of the request."""
        return self._unread.read if self._unread else None

    @cached_property
    def removed_by_provider(self) -> Sequence[Removal]:
        """What the provider said that it took out before the model read the request."""
        seq = self.event.seq
        responses = self._conversation.oldest(e.ResponseRecorded, seq, seq + _EVENTS_IN_A_REPLY)
        return next((found.removed for found in responses if found.request == seq), ())

    @cached_property
    def _unread(self) -> e.LimitLearned | None:
        seq = self.event.seq
        learned = self._conversation.oldest(e.LimitLearned, seq, seq + _EVENTS_IN_A_REPLY)
        return next((found for found in learned if found.request == seq and found.read), None)

    @property
    def summary(self) -> e.HistorySummarized | None:
        seq = self.event.summary
        return self._conversation.event(seq, e.HistorySummarized) if seq else None

    def account(self, limit: int | None = None, before: int | None = None) -> list[Accounted]:
        """The messages before the request, oldest first. With a `limit`, the newest so many."""
        through = min(self.event.seq, before or self.event.seq) - 1
        page = list(islice(self._conversation.newest(e.MessageAdded, 0, through), limit))
        return self._accounted(page[::-1])

    def reached_back(self, before: int) -> list[Accounted]:
        """The messages before a seq that were sent all the same: recalled, quoted or pinned."""
        single = (first for first, last, fate in self.ranges if first == last and fate in SENT)
        seqs = sorted({seq for seq in (*self.event.recalled, *single) if seq < before})
        events = self._conversation.events_at(seqs).values()
        return self._accounted([event for event in events if isinstance(event, e.MessageAdded)])

    def _accounted(self, messages: Sequence[e.MessageAdded]) -> list[Accounted]:
        if not messages:
            return []
        event = self.event
        withdrawn = Withdrawn(self._conversation.at(event.seq), messages[0].seq)
        reasons = dict(zip(event.recalled, event.recall_reasons, strict=False))
        asker = (
            self._conversation.event(event.question, e.MessageAdded).member
            if event.question
            else None
        )
        found = []
        for message in messages:
            seq, reason = message.seq, ""
            ranges = (fate for first, last, fate in reversed(self.ranges) if first <= seq <= last)
            is_own = is_for(asker, message)
            fate: Fate = next(
                (f for f in ranges if f != "other_member" or not is_own), "not_needed"
            )
            if seq in event.recalled:
                fate, reason = "recalled", reasons.get(seq) or self._why_recalled(message)
            elif seq in withdrawn:
                fate = "withdrawn"
            elif message.erased or message.status == "rejected":
                fate = "erased" if message.erased else "rejected"
            elif fate == "verbatim" and not (event.is_clients or sendable(message)):
                fate = "withheld" if message.status == "refused" else "empty"
            found.append(Accounted(message, fate, reason))
        return found

    def _why_recalled(self, message: e.MessageAdded) -> str:
        from turnlog.projections.text import terms

        question = self._conversation.event(self.event.question, e.MessageAdded).text
        if message.erased or not question:
            return ""
        shared = terms.shared_words(question, f"{message.speaker or ''} {readable(message)}")
        is_dated = set(terms.dates_named(question)) & set(terms.date_terms(message.time))
        return " ".join(shared[:_WORDS_OF_A_REASON]) or (
            "its date" if is_dated else "next to a match"
        )

    def sections(self) -> list[Section]:
        """In the order that a provider's cache reads them: tools, system prompt, messages."""
        if self._request is None:
            text = self.body.decode()
            return [Section("request", text, estimate(text), text)] if text else []
        return [section_of(element) for element in self._request.elements]

    def diff(self) -> Diff:
        numbers = range(self.n - 1, max(self.n - _REQUESTS_BACK, 0), -1)
        earlier = (_request(self._conversation, n) for n in numbers)
        event = next((request for request in earlier if request.purpose == self.purpose), None)
        now = self.sections()
        if event is None:
            return Diff(0, 0, 0, False, [], now, [])
        before = Audit(self._conversation, event, self._read_request)
        then = before.sections()
        pairs = enumerate(zip(then, now, strict=False))
        shared = next((n for n, (a, b) in pairs if a.value != b.value), min(len(then), len(now)))
        old, new = (side.settings if side else {} for side in (before._request, self._request))
        # What only moved, as in a sliding window, is neither removed nor added.
        kept_old, kept_new = (
            {orjson.dumps(s.value) for s in side[shared:]} for side in (then, now)
        )
        return Diff(
            previous=event.n,
            shared=shared,
            shared_tokens=sum(section.tokens for section in now[:shared]),
            prefix_broken=shared < len(then),
            removed=[s for s in then[shared:] if orjson.dumps(s.value) not in kept_new],
            added=[s for s in now[shared:] if orjson.dumps(s.value) not in kept_old],
            changed_settings=sorted(
                name for name in {*old, *new} if old.get(name) != new.get(name)
            ),
        )

    @cached_property
    def _request(self) -> ReadRequest | None:
        try:
            return self._read_request(orjson.loads(self.body))
        except orjson.JSONDecodeError:  # a purge can leave a hole in the JSON
            return None


def _apart_from_unread(span: Range, through: int) -> list[Range]:
    first, last, fate = span
    if fate not in SENT or first > through:
        return [span]
    parts: list[Range] = [(first, min(last, through), "unread"), (through + 1, last, fate)]
    return [part for part in parts if part[0] <= part[1]]


def requests(conversation: ConversationAt, after: int = 0) -> Iterator[e.RequestRecorded]:
    """The conversation's requests, from number `after` + 1."""
    found = conversation.oldest(e.RequestRecorded, _seq_before(conversation, after + 1))
    return (request for request in found if request.n > after)


def audit(conversation: ConversationAt, n: int | None, read: RequestReader) -> Audit:
    """Request `n`, or the last."""
    total, label = conversation.state.requests, conversation.label
    if not total:
        why = (
            f": it was imported from {conversation.started.source}"
            if conversation.started.source
            else ""
        )
        raise NotFound(f"conversation {label} has no recorded requests{why}")
    n = total if n is None else n
    if not 1 <= n <= total:
        raise NotFound(f"conversation {label} has requests 1 to {total}, and no request {n}")
    return Audit(conversation, _request(conversation, n), read)


def _request(conversation: ConversationAt, n: int) -> e.RequestRecorded:
    # One at a time: looking ahead for more could mean reading through a whole import.
    found = conversation.events(
        _seq_before(conversation, n), types=(e.RequestRecorded.type,), page=1
    )
    for request in found:
        if isinstance(request, e.RequestRecorded) and request.n == n:
            return request
    raise DamagedEvent(conversation.label, conversation.state.seq, f"request {n} is missing")


def audit_reply(conversation: ConversationAt, seq: int, read: RequestReader) -> Audit:
    """The request behind a reply. One that is still streaming goes by its request's own seq."""
    for event in conversation.events(seq - 1, seq) if seq > 0 else ():
        if isinstance(event, e.MessageAdded) and event.request:
            event = conversation.event(event.request, e.RequestRecorded)
        if isinstance(event, e.RequestRecorded):
            return Audit(conversation, event, read)
    raise NotFound(f"message {seq} of conversation {conversation.label} has no recorded request")


def _seq_before(conversation: ConversationAt, n: int) -> int:
    """A seq shortly before request `n`. Snapshots count requests, so they can be searched."""
    low, high = (0, 0), (conversation.state.seq + 1, conversation.state.requests)
    steps = 0
    while high[0] - low[0] > 2 * SNAPSHOT_EVERY:
        # Requests are spread evenly more often than not. Halving bounds the other cases.
        share = (n - low[1]) / (high[1] - low[1] + 1) if steps % 3 < 2 else 0.5
        probe = low[0] + int((high[0] - low[0]) * min(share, 1))
        probe = min(max(probe, low[0] + SNAPSHOT_EVERY), high[0] - 1)
        stream = conversation.lineage.holder(probe)
        snapshot = conversation.lineage.store.snapshot(stream, probe)
        restored = restore_snapshot(snapshot[1]) if snapshot and snapshot[0] > low[0] else None
        if restored is None:
            break
        point = (restored[0].seq, restored[0].requests)
        low, high = (point, high) if point[1] < n else (low, point)
        steps += 1
    return low[0]
