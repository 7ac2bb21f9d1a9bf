"""Finding the old messages that bear on the question, with their neighbours."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.members import may_see
from turnlog.engine.log.visible import Withdrawn, visible_messages
from turnlog.engine.model.events import MessageAdded, Span

# An answer tends to follow the words that a question shares with the log.
_SPREAD = {-2: 0.2, -1: 0.45, 0: 1.0, 1: 0.55, 2: 0.3}
LONG_TOKENS = 160
"""A longer message comes back in stretches of this size."""
_MOST_MATCHES = 40
_MOST_WITH_NEIGHBOURS = 16
_NAMED_SPEAKER = 2.0
_WRITTEN_SPEAKER = re.compile(r"(?:[\[(].{0,40}?[\])] ?)?(\w{2,20})[:：]")
_LEAST_SHARE_OF_BEST = 0.12


class Scope:
    """The messages that recall may draw on: this conversation's, since its last clear.

    Unless it is `strict`, the question is known to point back, and a weak match will do.
    Those `in_view` are in the context already. `embedder` is set if that was of no full help.
    """

    strict = True
    in_view: Collection[int] = ()
    embedder = ""

    def __init__(self, conversation: ConversationAt, before: int, member: str | None) -> None:
        self.conversation, self.before, self.member = conversation, before, member
        self.after = max(conversation.state.cleared - 1, 0)

    def allows(self, message: MessageAdded) -> bool:
        is_withheld = message.seq in self.conversation.state.withheld
        return may_see(self.conversation.policy, self.member, message) and not is_withheld

    def messages(self, after: int = 0) -> Iterator[MessageAdded]:
        """Oldest first. A ranker with its own index passes the last seq that it has seen."""
        found = visible_messages(self.conversation, max(after, self.after), self.before - 1)
        return filter(self.allows, found)

    def newest(self, most: int) -> list[MessageAdded]:
        found = visible_messages(
            self.conversation, self.after, self.before - 1, backwards=True, page=most
        )
        return list(filter(self.allows, islice(found, most)))

    def best(self, ranker: Ranker, query: str, most: int) -> Iterator[MessageAdded]:
        """The messages that match a deliberate query, however weakly, best first."""
        self.strict = False
        for match in sorted(ranker.rank(self, query, most), key=lambda m: (-m.score, -m.seq)):
            if self.after < match.seq < self.before:
                found = visible_messages(self.conversation, match.seq - 1, match.seq)
                yield from filter(self.allows, found)


SHARES_WORDS = "its words"
"""A reason that is not stored, since the audit can tell which words they are."""


class Match(NamedTuple):
    """`span` is the stretch of the message's text that matches best, if the ranker knows."""

    seq: int
    score: float
    reason: str = ""
    span: Span | None = None


class Candidate(NamedTuple):
    """`match` is None for a message that is only next to one."""

    message: MessageAdded
    score: float
    match: Match | None


class Ranker(Protocol):
    def rank(self, scope: Scope, question: str, limit: int) -> Sequence[Match]:
        """The messages that bear on the question, with scores above 0. None, if none does."""


def candidates(ranker: Ranker, scope: Scope, question: str, room: int) -> list[Candidate]:
    """Best first, and more than will fit."""
    matches = ranker.rank(scope, question, max(8, min(room // 25, _MOST_MATCHES)))
    matches = [match for match in matches if scope.after < match.seq < scope.before]
    if not matches:
        return []
    scores: dict[int, float] = {}
    messages: dict[int, MessageAdded] = {}
    by_seq = {match.seq: match for match in matches}
    for run in _runs(scope, sorted(by_seq, key=lambda seq: -by_seq[seq].score)):
        for n, message in enumerate(run):
            if match := by_seq.get(message.seq):
                for offset, share in _SPREAD.items():
                    if 0 <= n + offset < len(run):
                        near = run[n + offset]
                        scores[near.seq] = scores.get(near.seq, 0) + share * match.score
                        messages[near.seq] = near
    speakers = {seq: _speaker(message) for seq, message in messages.items()}
    named = {name for name in set(speakers.values()) if name and _names(question, name)}
    for seq, speaker in speakers.items():
        if speaker in named:
            scores[seq] *= _NAMED_SPEAKER
    least = _LEAST_SHARE_OF_BEST * max(scores.values(), default=0)
    return [
        Candidate(messages[seq], scores[seq], by_seq.get(seq))
        for seq in sorted(scores, key=lambda seq: (-scores[seq], -seq))
        if scores[seq] >= least or (seq in by_seq and messages[seq].tokens > LONG_TOKENS)
        if seq not in scope.in_view
        if messages[seq].tool_calls or messages[seq].text.strip() not in ("", question.strip())
    ]


def _speaker(message: MessageAdded) -> str | None:
    """Many applications write the name into the text."""
    written = None if message.speaker else _WRITTEN_SPEAKER.match(message.text)
    return written[1] if written else message.speaker


def _names(question: str, name: str) -> bool:
    return (
        re.search(rf"(?<![a-z]){re.escape(name.casefold())}(?![a-z])", question.casefold())
        is not None
    )


def _runs(scope: Scope, best_first: Sequence[int]) -> Iterator[list[MessageAdded]]:
    """The best matches with the messages around them, close ones in one run; the rest alone."""
    conversation, withdrawn = scope.conversation, Withdrawn(scope.conversation, scope.after)
    spans: list[list[int]] = []
    for seq in sorted(best_first[:_MOST_WITH_NEIGHBOURS]):
        if spans and seq - spans[-1][1] <= 4:
            spans[-1][1] = seq
        else:
            spans.append([seq, seq])
    within = (scope.after + 1, scope.before - 1)
    runs = [conversation.around(MessageAdded, (first, last), 2, within) for first, last in spans]
    rest = set(best_first) - {message.seq for run in runs for message in run}
    runs += [[e] for e in conversation.events_at(rest).values() if isinstance(e, MessageAdded)]
    for run in runs:
        yield [message for message in run if message.seq not in withdrawn and scope.allows(message)]
