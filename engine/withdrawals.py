"""Taking messages out of the history, and with them whatever the context had built on them."""

from typing import Literal

from turnlog.engine import events as e
from turnlog.engine.decisions import add_message, record_verdict
from turnlog.engine.errors import InvalidInput
from turnlog.engine.log.head import Draft
from turnlog.engine.log.visible import visible_message, visible_messages
from turnlog.engine.messages import NewMessage
from turnlog.engine.turn.steps import Verdict

Withdrawal = Literal["retracted", "edited", "regenerated", "branched"]


def retract(draft: Draft, seq: int) -> None:
    visible_message(draft, seq)
    later = visible_messages(draft, seq, draft.state.repeater)
    for gone in (seq, *[m.seq for m in later if m.role == "tool" and seq in m.quotes]):
        withdraw(draft, "retracted", gone, gone)


def edit(
    draft: Draft, seq: int, replacement: NewMessage, verdict: Verdict | None
) -> e.MessageAdded:
    """Withdraw a message and all that follows it, and add its new wording."""
    old = visible_message(draft, seq)
    withdraw(draft, "edited", seq, draft.state.seq)
    kept = {"speaker": old.speaker, "member": old.member, "metadata": old.metadata}
    status = "rejected" if verdict and verdict.blocked else "completed"
    new = add_message(draft, replacement, replaces=seq, quotes=old.quotes, status=status, **kept)
    if verdict:
        record_verdict(draft, new, verdict)
    return new


def rewind(draft: Draft, seq: int | None) -> e.MessageAdded:
    """Withdraw all that follows the question which `seq` (or the last reply) belongs to."""
    through = draft.state.seq if seq is None else visible_message(draft, seq).seq
    earlier = visible_messages(draft, draft.state.cleared - 1, through, backwards=True, page=16)
    question = next((message for message in earlier if message.role == "user"), None)
    if question is None or not question.usable:
        raise InvalidInput(f"conversation {draft.lineage.label} has no question to answer again")
    withdraw(draft, "regenerated", question.seq + 1, draft.state.seq)
    return question


def withdraw(draft: Draft, reason: Withdrawal, first: int, last: int) -> None:
    state = draft.state
    count = rounds = 0
    for message in visible_messages(draft, first - 1, last):
        count += 1
        rounds += _is_question(message) and message.seq >= state.cleared
    if not count:
        return
    question, opening, floor = state.question, state.opening, state.floor
    if first <= question <= last:
        earlier = visible_messages(draft, 0, first - 1, backwards=True, page=16)
        question = next((message.seq for message in earlier if _is_question(message)), 0)
    if first <= opening <= last:
        later = visible_messages(draft, last, page=16)
        opening = next((message.seq for message in later if _is_question(message)), 0)

    # A summary that has read a withdrawn message is void, and so is each that took it in.
    summary = in_force = draft.summary
    while summary and any(a <= last and first <= b for a, b in summary.covers):
        summary = draft.event(summary.previous, e.HistorySummarized) if summary.previous else None
    if summary is not in_force or (first < floor and last == state.seq):
        floor = summary.through + 1 if summary else state.cleared
    draft.record(
        e.MessagesWithdrawn(
            **draft.stamp(),
            reason=reason,
            span=(first, last),
            count=count,
            rounds=rounds,
            floor=floor,
            summary=summary.seq if summary else 0,
            question=question,
            opening=opening,
        )
    )


def _is_question(message: e.MessageAdded) -> bool:
    return message.role == "user" and message.status != "rejected"
