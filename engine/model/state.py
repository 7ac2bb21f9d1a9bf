"""What a conversation's events add up to.

The state is small whatever the log's length, and holds no text: where text matters it holds the
seq of the event that has it (0 for none). So a snapshot is cheap, and a purge never has to touch
one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from turnlog.engine.model import events as e
from turnlog.engine.model.calibration import Calibration

_MOST_WITHHELD = 256


class Limit(NamedTuple):
    """It holds until the conversation has made `until` requests, which was `requests` away."""

    model: str
    tokens: int
    until: int = 0
    requests: int = 0


@dataclass
class State:
    seq: int = 0
    started: int = 0
    reidentified: int = 0
    created_at: int = 0
    updated_at: int = 0
    ended: bool = False
    deleted: bool = False
    purged: bool = False  # all of it

    title: int = 0
    prompt: int = 0
    policy: int = 0
    own_policy: bool = False
    metadata: int = 0
    skills: tuple[int, ...] = ()
    pins: tuple[int, ...] = ()

    messages: int = 0
    rounds: int = 0
    withdrawals: int = 0
    first_question: int = 0  # the first user message, which gives the default title
    question: int = 0  # the newest user message
    guidance: int = 0
    newest_repeat: int = 0  # the newest tool result that repeats earlier messages

    cleared: int = 0  # no model sees anything before this seq
    floor: int = 0  # history before this seq has been compacted
    summary: int = 0
    kept: int = 0

    requests: int = 0
    pieces: int = 0
    request: int = 0  # the newest request for a reply
    estimate: int = 0
    unsure: int = 0
    model: str | None = None
    calibration: Calibration = Calibration()  # of that model  # noqa: RUF009 (it is immutable)
    limits: tuple[Limit, ...] = ()
    withheld: tuple[int, ...] = ()
    presumed: tuple[int, ...] = ()  # those of them that were withheld with no proof
    withheld_attachments: tuple[tuple[str | None, int], ...] = ()  # by model and message

    turn: int = 0  # the running turn
    turn_question: int = 0
    turn_seen_at: int = 0
    interrupted: bool = False
    saved_reply: int = 0  # a client's request whose reply is saved in part, and has not ended

    def limit_of(self, model: str | None) -> Limit | None:
        """The last that was learned, whether or not it still holds."""
        return next((limit for limit in self.limits if limit.model == model), None)

    def copy(self) -> State:
        twin = object.__new__(State)
        twin.__dict__ = self.__dict__.copy()
        return twin

    def apply(self, event: e.Event) -> None:
        self.seq = event.seq
        if type(event) is e.MessageAdded:
            self._add_message(event)
        elif type(event) is e.RequestRecorded:
            self._add_request(event)
        else:
            self._change_turn(event)
            self._learn(event)
            self._change_context(event)
            self._change_conversation(event)

    def _add_message(self, message: e.MessageAdded) -> None:
        self.messages += 1
        self.updated_at = message.at
        if message.role == "user" and message.status != "rejected":
            self.rounds += 1
            self.question = message.seq
            self.first_question = self.first_question or message.seq
        elif message.quotes and message.role == "tool":
            self.newest_repeat = message.seq
        if message.turn and message.turn == self.turn:
            self.turn = 0
            if self.withheld and message.status == "completed":  # it was accepted after all
                self.withheld = tuple(seq for seq in self.withheld if seq != self.turn_question)
        if message.request == self.saved_reply:
            self.saved_reply = 0
        if self.presumed and message.request and message.status == "completed":
            self.presumed = ()  # leaving them out has helped
        if message.usage and message.request == self.request and not message.usage.estimated:
            counted = message.usage.input
            self.calibration = self.calibration.after(
                self.estimate, self.unsure, counted, self.floor
            )

    def _add_request(self, request: e.RequestRecorded) -> None:
        self.requests = request.n
        self.pieces = request.piece_count
        if request.purpose == "reply":
            if request.model != self.model:
                self.model, self.calibration = request.model, Calibration()
            self.request, self.estimate, self.unsure = request.seq, request.estimate, request.unsure
            self.saved_reply = 0

    def _change_turn(self, event: e.Event) -> None:
        match event:
            case e.TurnStarted():
                self.turn, self.turn_question = event.seq, event.question
                self.turn_seen_at, self.interrupted, self.guidance = event.at, False, 0
                self.saved_reply = 0
            case e.ReplyProgressed():
                self.turn_seen_at = event.at
                if not self.turn:
                    self.saved_reply, self.interrupted = event.request, False
            case e.TurnInterrupted():
                self.interrupted = True
            case e.TurnGuided():
                self.guidance = event.seq

    def _learn(self, event: e.Event) -> None:
        match event:
            case e.LimitLearned(model=model, requests=requests):
                limit = Limit(model, event.tokens, requests and self.requests + requests, requests)
                self.limits = (*(other for other in self.limits if other.model != model), limit)
            case e.MessagesWithheld(attachments_only=False):
                cleared = () if event.presumed else self.presumed  # the true cause is found
                still = [seq for seq in self.withheld if seq not in cleared]
                self.withheld = (*still, *event.messages)[-_MOST_WITHHELD:]
                presumed = (*self.presumed, *event.messages) if event.presumed else ()
                self.presumed = presumed[-_MOST_WITHHELD:]
            case e.TurnStarted():  # a question that is answered again gets its attachments back
                others = (kept for kept in self.withheld_attachments if kept[1] != event.question)
                self.withheld_attachments = tuple(others)
            case e.MessagesWithheld():
                new = [(event.model, seq) for seq in event.messages]
                self.withheld_attachments = (*self.withheld_attachments, *new)[-_MOST_WITHHELD:]

    def _change_context(self, event: e.Event) -> None:
        match event:
            case e.HistorySummarized():
                self.summary, self.floor = event.seq, max(self.floor, event.through + 1)
            case e.HistoryKept():
                self.kept, self.floor = event.seq, max(self.floor, event.through + 1)
            case e.HistoryTruncated():
                self.floor = max(self.floor, event.through + 1)
            case e.ContextCleared():
                self.cleared = self.floor = event.floor
                self.kept = 0
                self.summary, self.rounds, self.pins, self.skills = 0, 0, (), ()
                self.limits = self.withheld = self.presumed = self.withheld_attachments = ()
            case e.MessagesWithdrawn(span=(first, last)):
                self.messages -= event.count
                self.rounds = max(0, self.rounds - event.rounds)
                self.withdrawals += 1
                self.floor, self.summary = event.floor, event.summary
                self.question, self.first_question = event.question, event.opening
                self.pins = tuple(pin for pin in self.pins if not first <= pin <= last)
            case e.MessagePinned():
                self.pins = tuple(sorted({*self.pins, event.message}))
            case e.MessageUnpinned():
                self.pins = tuple(pin for pin in self.pins if pin != event.message)
            case e.SkillLoaded():
                self.skills = (*(seq for seq in self.skills if seq != event.replaces), event.seq)

    def _change_conversation(self, event: e.Event) -> None:
        match event:
            case e.ConversationStarted():
                self.started = event.seq
                self.created_at = self.updated_at = event.at
                self.ended = self.deleted = self.purged = False
                self.turn = self.saved_reply = self.title = self.reidentified = 0
            case e.ConversationReidentified():
                self.reidentified = event.seq
            case e.EventsPurged(whole=True):
                self.purged = True
            case e.ConversationRenamed():
                self.title = event.seq
            case e.ConversationEnded():
                self.ended = True
            case e.ConversationDeleted():
                self.deleted = True
            case e.PromptChanged() | e.PromptPatched():
                self.prompt = event.seq
            case e.PolicyChanged():
                self.policy, self.own_policy, self.limits = event.seq, event.own, ()
            case e.MetadataChanged():
                self.metadata = event.seq
