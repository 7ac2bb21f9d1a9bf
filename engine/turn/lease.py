"""One turn runs at a time, across processes. It holds the conversation by writing progress.

A turn that has written nothing for the length of the lease is taken for dead. The next writer
closes it, with the text that it had saved.
"""

from typing import Literal

from turnlog.engine import decisions
from turnlog.engine import events as e
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.messages import NewMessage
from turnlog.engine.parts import ToolCall, ToolResult

SAVE_SECONDS = 1.0
HEARTBEAT_SECONDS = 2.0
LEASE_MS = 7_000
_DIED = "the process that was writing this reply stopped"
_UNANSWERED = {
    "interrupted": "The call was interrupted before it finished.",
    "unknown": "The process stopped during this call. Whether it took effect is unknown.",
}


def is_alive(head: Head, now: int) -> bool:
    # Either way round, so that a clock that steps back cannot hold a conversation for long.
    return bool(head.state.turn) and abs(now - head.state.turn_seen_at) < LEASE_MS


def unfinished_reply(head: Head, now: int | None) -> e.MessageAdded | None:
    """The running turn's reply so far. It is not an event yet, and borrows its request's seq."""
    state = head.state
    if not state.turn:
        return None
    request = state.request if state.request > state.turn else 0
    text = ""
    if request and not any(m.request == request for m in head.oldest(e.MessageAdded, request)):
        saved = head.oldest(e.ReplyProgressed, request)
        text = "".join([progress.text for progress in saved if progress.request == request])
    alive = now is None or is_alive(head, now)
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


def close_if_dead(draft: Draft) -> None:
    if draft.state.turn and not is_alive(draft, draft.now):
        _close(draft)


def close_now(draft: Draft) -> None:
    """End any running turn as interrupted, with the text that it has saved."""
    if interrupt(draft):
        _close(draft)


def _close(draft: Draft) -> None:
    reply = unfinished_reply(draft, draft.now)
    assert reply
    close_calls(draft, "unknown")
    decisions.add_message(
        draft,
        NewMessage.of("assistant", reply.content),
        status="interrupted" if reply.status == "streaming" else reply.status,
        request=reply.request,
        turn=reply.turn,
        model=reply.model,
        error=reply.error,
    )


def close_calls(draft: Draft, outcome: Literal["interrupted", "unknown"]) -> None:
    """Answer the running turn's open calls, so that none is ever run a second time unseen."""
    answered: set[str] = set()
    calls: list[ToolCall] = []
    for message in draft.newest(e.MessageAdded, draft.state.turn):
        answered.update(part.call_id for part in message.parts if isinstance(part, ToolResult))
        if message.role == "assistant":
            calls = message.tool_calls
            break
    for call in calls:
        if call.id not in answered:
            text = _UNANSWERED[outcome]
            result = ToolResult(call_id=call.id, name=call.name, text=text, outcome=outcome)
            decisions.add_message(draft, NewMessage.of("tool", (result,)))


def interrupt(draft: Draft) -> bool:
    """Returns whether there was a turn to stop."""
    if draft.state.turn and not draft.state.interrupted:
        draft.record(e.TurnInterrupted(**draft.stamp(), turn=draft.state.turn))
    return bool(draft.state.turn)


def interrupt_if_open(draft: Draft) -> bool:
    if draft.state.deleted or draft.state.ended:
        return False
    close_if_dead(draft)
    return interrupt(draft)
