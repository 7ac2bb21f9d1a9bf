"""Bringing a conversation in line with the history that a client sent."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from turnlog.engine.align.alignment import Alignment
from turnlog.engine.align.keys import MatchKey
from turnlog.engine.align.known import Known, Mirrored, extended, known_messages, resends_history
from turnlog.engine.decide import exchange, withdrawals
from turnlog.engine.decide.settings import follow_prompt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model.events import MessageAdded, MessageAnnotated
from turnlog.engine.model.messages import NewMessage

_MESSAGES_THAT_CONVINCE = 4
_CHARS_THAT_CONVINCE = 200


class Sent(NamedTuple):
    """A client's history. `read` gives the messages of a key, and is asked only for new ones.

    If the provider holds the history for the client, `after` is the seq through which it does.
    """

    prompt: str | None
    keys: list[MatchKey]
    read: Callable[[int], Sequence[NewMessage]]
    after: int | None = None


class Mirror:
    """One history against one draft. `record` comes before the request is asked for."""

    def __init__(self, draft: Draft, sent: Sent, near: int = 0) -> None:
        self._draft, self.sent = draft, sent
        if sent.after is None:
            self.known = known_messages(draft, len(sent.keys), near)
        else:
            self.known = extended([], visible_messages(draft, sent.after), 0)
        first_question, follows_on = draft.state.first_question, sent.after is not None
        resends = partial(resends_history, draft)
        self.alignment = Alignment(sent.keys, self.known, first_question, follows_on, resends)

    @property
    def shares_a_reply(self) -> bool:
        return self.alignment.anchor >= 0 or self.sent.after is not None

    def is_continued(self, through: int) -> bool:
        """Whether the call goes on from this conversation, and does not just share a round."""
        anchor, places = self.alignment.anchor, self.alignment.places
        unknown = sum(n not in places for n in range(anchor))
        has_own_summary = unknown == 1 and anchor >= _MESSAGES_THAT_CONVINCE
        return anchor >= through and (not unknown or has_own_summary or self._agrees_at_length())

    def is_whole(self) -> bool:
        """Whether the client sent all of the history, as it is, and that is waiting for it."""
        known, state = self.known, self._draft.state
        if not known or known[0].seq > state.first_question or known[0].run != known[-1].run:
            return False
        if known[-1].key.role != "assistant":  # another call has taken it up
            return False
        if self.alignment.is_exact:
            return True
        keys = [found.key for found in known if not found.may_be_skipped]
        return [key for key in self.sent.keys if key.role != "system"][: len(keys)] == keys

    def is_entitled(self) -> bool:
        """After `record`: whether the client has shown that it took part, or sent all there is."""
        pairs = zip(self.recorded(), self.sent.keys, strict=True)
        whole = sum(len(known.messages) for known, key in pairs if known.key == key)
        is_same_prompt = (self.sent.prompt or "") == self._draft.prompt
        is_all = whole == self._draft.state.messages and is_same_prompt
        # One reply is too little, since an app may give many users the same from its cache.
        return is_all or self._agrees_at_length(replies=2)

    def _agrees_at_length(self, replies: int = 0) -> bool:
        end = self.alignment.anchor + 1
        pairs = (
            (self.sent.keys[n], self.alignment.places.get(n))
            for n in range(end - self.alignment.agreed, end)
        )
        agreed = {key for key, place in pairs if self._shows(key, place)}
        is_long = sum(key.size for key in agreed) >= _CHARS_THAT_CONVINCE
        return is_long and sum(key.role == "assistant" for key in agreed) >= replies

    def _shows(self, key: MatchKey, place: int | None) -> bool:
        """A placeholder shows nothing of the message that it stands for."""
        if place is None:
            return False
        return key == self.known[place].key or key.is_cut_from(self.known[place].key)

    def record(self, spares_own: bool = False) -> None:
        """Withdraw what the client has abandoned, and add what is new.

        With `spares_own`, it withdraws nothing that the application has added or annotated itself.
        """
        draft, sent, known, places = self._draft, self.sent, self.known, self.alignment.places
        follow_prompt(draft, sent.prompt)
        start = len(known) if self.alignment.is_exact else 0
        new = [n for n in range(start, len(sent.keys)) if n not in places]
        run, replaces = known[-1].run if known else 0, 0
        stay: list[int] = []
        if abandoned := self.alignment.abandoned():
            stay = self._withdraw_from(abandoned.seq, new, spares_own)
            del known[known.index(abandoned) :]
            is_reworded = bool(new) and sent.keys[new[0]].role == abandoned.key.role
            replaces = abandoned.seq if is_reworded and abandoned.seq not in stay else 0
            run = abandoned.run + bool(stay)
        for n in new:
            added: list[MessageAdded] = []
            for message in sent.read(n):
                added.append(exchange.add(draft, message, replaces=replaces, observed=True))
                replaces = 0
            places[n] = len(known)
            known.append(Known.of(added, run, sent.keys[n]))
        state = draft.state
        is_unbroken = sent.after is None and not stay
        mirrored = Mirrored(known, len(sent.keys), state.seq, state.withdrawals)
        draft.mirrored = mirrored if is_unbroken else None

    def _withdraw_from(self, first: int, new: Sequence[int], spares_own: bool) -> list[int]:
        draft, sent = self._draft, self.sent
        members = {self.known[place].messages[0].member for place in self.alignment.places.values()}
        members |= {sent.read(n)[0].member for n in new if sent.keys[n].role == "user"}
        spared: set[int] = set()
        if spares_own:
            spared = {found.message for found in draft.oldest(MessageAnnotated, first)}
            spared |= {m.seq for m in draft.oldest(MessageAdded, first - 1) if not m.observed}
        reason: withdrawals.Withdrawal = "edited" if new else "regenerated"
        return withdrawals.withdraw_from(draft, reason, first, members, spared)

    def withdraw_passing_notes(self, after: int) -> None:
        """Those since a seq that the client sent for one call, and has not sent again."""
        resent = set(self.alignment.places.values())
        for place, found in enumerate(self.known):
            is_note = found.key.role == "system" and found.messages[0].observed
            if is_note and found.seq > after and place not in resent:
                withdrawals.withdraw(self._draft, "retracted", found.seq, found.seq)

    @property
    def question(self) -> int:
        """The seq of the newest user message that was sent, or 0."""
        keys, places = self.sent.keys, self.alignment.places
        asked = (n for n in reversed(range(len(keys))) if keys[n].role == "user")
        return next((self.known[places[n]].seq for n in asked), 0)

    def recorded(self) -> list[Known]:
        """After `record`: what the log has for each key that was sent."""
        if self.alignment.is_exact:
            return self.known
        places = self.alignment.places
        return [self.known[places[n]] for n in range(len(self.sent.keys))]
