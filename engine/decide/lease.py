"""One turn runs at a time, across processes. It holds the conversation by writing progress.

A turn that has written nothing for the length of the lease is suspected to be dead. A clock that
stepped, or a store that was held up, looks the same. So the next writer first listens for a sign of
life, and only then closes the turn, with the text that it had saved.

The reply to a client's call is saved and closed in the same way, but holds nobody up.
"""

import time
from typing import Literal

from turnlog.engine.decide import exchange
from turnlog.engine.decide.answers import open_calls
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.journal import Journal, Postponed
from turnlog.engine.model import events as e
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import ToolResult

SAVE_SECONDS = 1.0
HEARTBEAT_SECONDS = 2.0
LEASE_MS = 7_000

_LISTENING_SECONDS = HEARTBEAT_SECONDS + 1
_SECONDS_BETWEEN_LOOKS = 0.1
_SURELY_DEAD_MS = 600_000
_DIED = "the process that was writing this reply stopped"
_UNANSWERED = {
    "interrupted": "The call was interrupted before it finished.",
    "unknown": "The process stopped during this call. Whether it took effect is unknown.",
}


def is_alive(conversation: ConversationAt, now: int) -> bool:
    # Either way round, so that a clock that steps back cannot hold a conversation for long.
    state = conversation.state
    return bool(state.turn or state.saved_reply) and abs(now - state.turn_seen_at) < LEASE_MS


def unfinished_reply(conversation: ConversationAt, now: int | None) -> e.MessageAdded | None:
    """The reply that is being written. It is not an event yet, and borrows its request's seq."""
    state = conversation.state
    if not (state.turn or state.saved_reply):
        return None
    request = state.request if state.request > state.turn else 0
    text = ""
    if request and not any(
        m.request == request for m in conversation.oldest(e.MessageAdded, request)
    ):
        saved = conversation.oldest(e.ReplyProgressed, request)
        text = "".join([progress.text for progress in saved if progress.request == request])
    alive = now is None or is_alive(conversation, now)
    return e.MessageAdded(
        seq=request or state.turn,
        at=state.turn_seen_at,
        role="assistant",
        status="streaming" if alive else "interrupted" if state.interrupted else "failed",
        request=request,
        turn=state.turn,
        model=state.model if request else None,
        content=text,
        error=None if alive or state.interrupted else _DIED,
    )


class SilentTurn(Postponed):
    """A write met a turn that may be dead. Its writer must `listen`, and then decide again."""

    def __init__(self, conversation: ConversationAt) -> None:
        self.stream, self.last_sign = conversation.stream, _last_sign(conversation)


class LeaseCheck:
    """What one writer has found out about another process's silent turn."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._dead: tuple[int, int] | None = None
        self._trusted_until = 0.0

    def close_if_dead(self, draft: Draft, can_listen: bool) -> SilentTurn | None:
        """A caller that cannot listen takes silence for death."""
        state = draft.state
        if is_alive(draft, draft.now):
            return None
        if not state.turn:
            close_saved_reply(draft)
            return None
        is_ours = (draft.stream, state.turn) in self._journal.running_turns
        if is_ours or time.monotonic() < self._trusted_until:
            return None
        is_long_dead = draft.now - state.turn_seen_at > _SURELY_DEAD_MS
        if can_listen and not (is_long_dead or self._dead == _last_sign(draft)):
            return SilentTurn(draft)
        _close(draft)
        return None

    def listen(self, silent: SilentTurn) -> None:
        """Wait for a heartbeat, counting only the time in which one could have been written."""
        for _ in range(round(_LISTENING_SECONDS / _SECONDS_BETWEEN_LOOKS)):
            self._journal.store.append_all([])
            if _last_sign(self._journal.current(silent.stream)) != silent.last_sign:
                self._trusted_until = time.monotonic() + _LISTENING_SECONDS
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        self._dead = silent.last_sign


def _last_sign(conversation: ConversationAt) -> tuple[int, int]:
    return conversation.state.turn, conversation.state.turn_seen_at


def close_now(draft: Draft, keep_text: bool = True) -> None:
    """End any running turn as interrupted, with the text that it has saved."""
    if interrupt(draft) or draft.state.saved_reply:
        _close(draft, keep_text)


def close_saved_reply(draft: Draft) -> None:
    """If the reply to a client's call does end after all, it takes the place of this one."""
    if draft.state.saved_reply:
        _close(draft)


def _close(draft: Draft, keep_text: bool = True) -> None:
    reply = unfinished_reply(draft, draft.now)
    assert reply
    if reply.turn:
        close_calls(draft, "unknown")
    request = draft.event(reply.request, e.RequestRecorded) if reply.request else None
    status = "interrupted" if reply.status == "streaming" else reply.status
    ending = NewMessage.of("assistant", reply.content if keep_text else "", observed=not reply.turn)
    exchange.record_reply(draft, ending, request, status=status, turn=reply.turn, error=reply.error)


def close_calls(draft: Draft, outcome: Literal["interrupted", "unknown"]) -> None:
    """Answer the running turn's open calls, so that none is ever run a second time unseen."""
    member = draft.event(draft.state.turn_question, e.MessageAdded).member
    for caller, call in open_calls(draft, draft.state.turn):
        if caller.member == member:
            text = _UNANSWERED[outcome]
            result = ToolResult(call_id=call.id, name=call.name, text=text, outcome=outcome)
            exchange.accept(draft, NewMessage.of("tool", (result,)), member=member)


def interrupt(draft: Draft) -> bool:
    """Returns whether there was a turn to stop."""
    if draft.state.turn and not draft.state.interrupted:
        draft.record(e.TurnInterrupted(**draft.stamp(), turn=draft.state.turn))
    return bool(draft.state.turn)


def end_conversation(draft: Draft) -> None:
    close_now(draft)
    draft.record(e.ConversationEnded(**draft.stamp()))
