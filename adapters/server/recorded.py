"""A turn's updates, read from the log: for one that has ended, or runs on another server."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress

import anyio

from turnlog import Conversation, ConversationClosed, MessageAdded, NotFound, TextPart, Update
from turnlog.engine.model.events import ConversationStarted, ReplyProgressed, TurnStarted

_POLL_SECONDS = 0.1
_POLLS_BETWEEN_CHECKS = 10


def question_of(chat: Conversation, turn: int) -> MessageAdded:
    """Raises `NotFound`, also if any of the turn has been withdrawn from the history."""
    events = chat.events(max(turn - 1, 0), of=[TurnStarted, MessageAdded])
    started = next(events, None)
    if isinstance(started, TurnStarted) and started.seq == turn:
        seqs = [started.question]
        for event in events:
            if not isinstance(event, MessageAdded):
                break
            seqs.append(event.seq)
            if event.turn == turn:
                break
        shown = [chat.history(1, after=seq - 1, before=seq + 1) for seq in seqs]
        if all(shown):
            return shown[0][0]
    raise NotFound(f"conversation {chat.id} has no turn {turn}")


def running_turn(chat: Conversation) -> int | None:
    return next((reply.turn for reply in chat.history(1) if reply.status == "streaming"), None)


class RecordedTurn:
    """Reasoning and notices are not in the log, and text reaches it about once a second."""

    def __init__(self, chat: Conversation, turn: int, question: MessageAdded) -> None:
        self._chat, self._turn, self._question = chat, turn, question
        self._read_through = turn
        self._chars_given: Counter[int] = Counter()  # by request, since each step has its own
        self._ended = False

    async def updates(self, give_up: Callable[[], bool]) -> AsyncIterator[Update]:
        yield Update("begin", message=self._question)
        polls = 0
        while True:
            polls += 1
            check = polls % _POLLS_BETWEEN_CHECKS == 1
            for update in await anyio.to_thread.run_sync(self._poll, check):
                yield update
            if self._ended or give_up():
                return
            await anyio.sleep(_POLL_SECONDS)

    def _poll(self, check_alive: bool) -> list[Update]:
        try:
            updates = list(self._read_on())
            if check_alive and not self._ended and running_turn(self._chat) != self._turn:
                updates += self._close()
        except NotFound:
            return [self._cut_short("the conversation was deleted")]
        if updates and updates[-1].type == "rejected":  # what led up to a block is blocked too
            return [update for update in updates if update.type != "text"]
        return updates

    def _close(self) -> list[Update]:
        """The turn has just ended, or its server has died."""
        if updates := list(self._read_on()):
            return updates
        with suppress(ConversationClosed):
            self._chat.configure()  # any write closes a dead turn, and this one does no more
            return list(self._read_on())
        return list(self._read_on()) or [self._cut_short("the conversation was ended")]

    def _read_on(self) -> Iterator[Update]:
        for event in self._chat.events(self._read_through):
            self._read_through = event.seq
            if isinstance(event, ReplyProgressed) and event.text:
                self._chars_given[event.request] += len(event.text)
                yield Update("text", event.text)
            elif isinstance(event, MessageAdded):
                yield from self._updates_of(event)
            elif isinstance(event, ConversationStarted):  # a fork does not inherit a running turn
                yield self._cut_short("the conversation was forked during this turn")
            if self._ended:
                return

    def _updates_of(self, message: MessageAdded) -> Iterator[Update]:
        if message.role == "tool":
            yield Update("tool_result", message=message)
        if message.role != "assistant" or not (message.request or message.turn):
            return
        text = "".join(part.text for part in message.parts if isinstance(part, TextPart))
        if unsaved := text[self._chars_given[message.request] :]:
            yield Update("text", unsaved)
        if message.turn != self._turn:
            yield from (Update("tool_call", call=call) for call in message.tool_calls)
            return
        assert message.status != "streaming"
        self._ended = True
        yield from (Update("citation", citation=citation) for citation in message.citations)
        yield Update(message.status, message=message)

    def _cut_short(self, why: str) -> Update:
        self._ended, now = True, time.time_ns() // 1_000_000
        reply = MessageAdded(
            seq=self._turn, at=now, role="assistant", status="interrupted", error=why
        )
        return Update("interrupted", message=reply)
