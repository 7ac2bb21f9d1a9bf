"""Bringing a conversation in line with the history that a client sent, and citing that history."""

from typing import Any

from turnlog.adapters.gateway.alignment import Alignment
from turnlog.adapters.gateway.call import Call
from turnlog.adapters.gateway.citing import Sources, citable, message_piece
from turnlog.adapters.gateway.known import Known, known_messages
from turnlog.adapters.models.body import shared
from turnlog.engine import decisions, withdrawals
from turnlog.engine.events import Fate
from turnlog.engine.log.head import Draft
from turnlog.engine.request.context import Context
from turnlog.engine.request.recipe import Items, Piece
from turnlog.engine.request.text import Text
from turnlog.engine.tokens import MESSAGE_TOKENS

_MESSAGES_THAT_CONVINCE = 4
_CHARS_THAT_CONVINCE = 200


class Mirror:
    """One call against one draft. `record` comes before the request is asked for."""

    def __init__(self, draft: Draft, call: Call, near: int = 0) -> None:
        self._draft, self._call = draft, call
        self._known = known_messages(draft, len(call.gists), near)
        self._alignment = Alignment(call.gists, self._known, draft.state.opening)

    def is_continued(self, through: int) -> bool:
        """Whether the call goes on from this conversation, and does not just share a round."""
        joint, places = self._alignment.joint, self._alignment.places
        unknown = sum(n not in places for n in range(joint))
        has_own_summary = unknown == 1 and joint >= _MESSAGES_THAT_CONVINCE
        return joint >= through and (not unknown or has_own_summary or self._agrees_at_length())

    def is_entitled(self) -> bool:
        """After `record`: whether the client has shown that it took part, or sent all there is."""
        call, places = self._call, self._alignment.places
        whole = sum(self._known[place].gist == call.gists[n] for n, place in places.items())
        has_all = whole == self._draft.state.messages and (call.prompt or "") == self._draft.prompt
        return has_all or self._agrees_at_length()

    def _agrees_at_length(self) -> bool:
        end = self._alignment.joint + 1
        agreed = set(self._call.gists[end - self._alignment.agreed : end])
        return sum(len(gist.text) for gist in agreed) >= _CHARS_THAT_CONVINCE

    def record(self) -> None:
        """Withdraw what the client has abandoned, and add what is new."""
        draft, call, known, places = self._draft, self._call, self._known, self._alignment.places
        decisions.configure(draft, system=call.prompt)
        new = [n for n in range(len(call.messages)) if n not in places]
        stretch, replaces = known[-1].stretch if known else 0, 0
        if abandoned := self._alignment.abandoned():
            first, stretch = abandoned.message.seq, abandoned.stretch
            withdrawals.withdraw(draft, "edited" if new else "regenerated", first, draft.state.seq)
            del known[known.index(abandoned) :]
            replaces = first if new and call.gists[new[0]].role == abandoned.gist.role else 0
        for n in new:
            message = decisions.add_message(draft, citable(call.messages[n]), replaces=replaces)
            places[n], replaces = len(known), 0
            known.append(Known(message, call.gists[n], stretch))

    @property
    def question(self) -> int:
        """The seq of the newest user message that was sent, or 0."""
        gists, places = self._call.gists, self._alignment.places
        asked = (n for n in range(len(gists) - 1, -1, -1) if gists[n].role == "user")
        return next((self._known[places[n]].message.seq for n in asked), 0)

    def body(self) -> Piece:
        call, draft, places = self._call, self._draft, self._alignment.places
        prompt = Sources(draft.state.prompt, {"text": draft.prompt} if draft.prompt else {})
        pieces = [Piece([prompt.cite(message)]) for message in call.instructions]
        # The newest is often edited or cut next time, and an unused piece splits a range for good.
        newest = len(call.messages) - 1
        pieces += [
            message_piece(message, self._known[places[n]].message, shared=n < newest)
            for n, message in enumerate(call.messages)
        ]
        fields: dict[str, Any] = {
            name: [Items(pieces)] if name == "messages" else shared(value)
            for name, value in call.body.items()
        }
        return Piece([fields])

    def context(self, other_tokens: int) -> Context:
        """What the record tells of a context that the client built."""
        sent = (self._known[place].message for place in self._alignment.places.values())
        tokens = other_tokens + sum(message.tokens + MESSAGE_TOKENS for message in sent)
        return Context(Text(), (), tokens, tokens, question=self.question, account=self._account())

    def _account(self) -> list[tuple[int, int, Fate]]:
        account: list[tuple[int, int, Fate]] = [(1, self._draft.state.seq, "not_resent")]
        last = None
        for place, n in sorted((place, n) for n, place in self._alignment.places.items()):
            message, gist, stretch = self._known[place]
            fate: Fate = "verbatim" if gist == self._call.gists[n] else "clipped"
            first = account.pop()[0] if last == (place - 1, stretch, fate) else message.seq
            account.append((first, message.seq, fate))
            last = (place, stretch, fate)
        return account
