"""Bringing a conversation in line with the history that a client sent."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from turnlog.engine.align.alignment import Alignment
from turnlog.engine.align.keys import MatchKey
from turnlog.engine.align.known import Known, known_messages
from turnlog.engine.decide import exchange, withdrawals
from turnlog.engine.decide.settings import set_prompt
from turnlog.engine.log.draft import Draft
from turnlog.engine.model.events import Fate, MessageAdded
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.tokens import MESSAGE_TOKENS, unsure_tokens
from turnlog.engine.request.context import Context
from turnlog.engine.request.text import Text

_MESSAGES_THAT_CONVINCE = 4
_CHARS_THAT_CONVINCE = 200


class Sent(NamedTuple):
    """A client's history. `read` gives the message at an index, and is asked only for new ones."""

    prompt: str | None
    keys: Sequence[MatchKey]
    read: Callable[[int], NewMessage]


class Mirror:
    """One history against one draft. `record` comes before the request is asked for."""

    def __init__(self, draft: Draft, sent: Sent, near: int = 0) -> None:
        self._draft, self._sent = draft, sent
        self._known = known_messages(draft, len(sent.keys), near)
        self._alignment = Alignment(sent.keys, self._known, draft.state.first_question)

    def is_continued(self, through: int) -> bool:
        """Whether the call goes on from this conversation, and does not just share a round."""
        anchor, places = self._alignment.anchor, self._alignment.places
        unknown = sum(n not in places for n in range(anchor))
        has_own_summary = unknown == 1 and anchor >= _MESSAGES_THAT_CONVINCE
        return anchor >= through and (not unknown or has_own_summary or self._agrees_at_length())

    def is_entitled(self) -> bool:
        """After `record`: whether the client has shown that it took part, or sent all there is."""
        sent, places = self._sent, self._alignment.places
        whole = sum(self._known[place].key == sent.keys[n] for n, place in places.items())
        has_all = whole == self._draft.state.messages and (sent.prompt or "") == self._draft.prompt
        return has_all or self._agrees_at_length()

    def _agrees_at_length(self) -> bool:
        end = self._alignment.anchor + 1
        agreed = set(self._sent.keys[end - self._alignment.agreed : end])
        return sum(len(key.text) for key in agreed) >= _CHARS_THAT_CONVINCE

    def record(self) -> None:
        """Withdraw what the client has abandoned, and add what is new."""
        draft, sent, known, places = self._draft, self._sent, self._known, self._alignment.places
        set_prompt(draft, sent.prompt)
        new = [n for n in range(len(sent.keys)) if n not in places]
        run, replaces = known[-1].run if known else 0, 0
        if abandoned := self._alignment.abandoned():
            first, run = abandoned.message.seq, abandoned.run
            members = {known[place].message.member for place in places.values()}
            members |= {sent.read(n).member for n in new if sent.keys[n].role == "user"}
            reason: withdrawals.Withdrawal = "edited" if new else "regenerated"
            stay = withdrawals.withdraw_from(draft, reason, first, members)
            del known[known.index(abandoned) :]
            is_reworded = bool(new) and sent.keys[new[0]].role == abandoned.key.role
            replaces = first if is_reworded and first not in stay else 0
            run += bool(stay)
        for n in new:
            message = exchange.add(draft, sent.read(n), replaces=replaces)
            places[n], replaces = len(known), 0
            known.append(Known(message, sent.keys[n], run))

    @property
    def question(self) -> int:
        """The seq of the newest user message that was sent, or 0."""
        keys, places = self._sent.keys, self._alignment.places
        asked = (n for n in range(len(keys) - 1, -1, -1) if keys[n].role == "user")
        return next((self._known[places[n]].message.seq for n in asked), 0)

    def recorded(self) -> list[MessageAdded]:
        """The log's message for each that was sent."""
        places = self._alignment.places
        return [self._known[places[n]].message for n in range(len(self._sent.keys))]

    def context(self, other_tokens: int) -> Context:
        """What the record tells of a context that the client built."""
        tokens = other_tokens + sum(message.tokens + MESSAGE_TOKENS for message in self.recorded())
        context = Context(Text(), [], tokens, tokens, question=self.question)
        context.account, context.unsure = self._account(), self._unsure()
        return context

    def _unsure(self) -> int:
        """A message of which the client sent only a part is counted whole."""
        pairs = ((self._known[place], n) for n, place in self._alignment.places.items())
        return sum(
            unsure_tokens(known.message)
            if known.key == self._sent.keys[n]
            else known.message.tokens
            for known, n in pairs
        )

    def _account(self) -> list[tuple[int, int, Fate]]:
        account: list[tuple[int, int, Fate]] = [(1, self._draft.state.seq, "not_resent")]
        last = None
        for place, n in sorted((place, n) for n, place in self._alignment.places.items()):
            message, key, run = self._known[place]
            fate: Fate = "verbatim" if key == self._sent.keys[n] else "clipped"
            first = account.pop()[0] if last == (place - 1, run, fate) else message.seq
            account.append((first, message.seq, fate))
            last = (place, run, fate)
        return account
