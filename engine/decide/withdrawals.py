"""Taking messages out of the history, and with them whatever the context had built on them."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Literal

from turnlog.engine.decide import exchange, lease
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_message, visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.messages import NewMessage, Verdict

Withdrawal = Literal["retracted", "edited", "regenerated", "branched", "side_call"]


def retract(draft: Draft, seq: int) -> None:
    visible_message(draft, seq)
    if draft.state.turn and draft.state.turn_question == seq:
        lease.close_now(draft)
    later = visible_messages(draft, seq, draft.state.newest_repeat)
    for gone in (seq, *[m.seq for m in later if m.role == "tool" and seq in m.quotes]):
        withdraw(draft, "retracted", gone, gone)


def edit(
    draft: Draft, seq: int, replacement: NewMessage, verdict: Verdict | None = None
) -> e.MessageAdded:
    """Withdraw a message and the rest of its member's exchange, and add its new wording."""
    old = visible_message(draft, seq)
    lease.close_now(draft)
    withdraw_from(draft, "edited", seq, {old.member})
    kept = {"speaker": old.speaker, "member": old.member, "metadata": old.metadata}
    return exchange.accept(draft, replacement, verdict, replaces=seq, quotes=old.quotes, **kept)


def rewind(draft: Draft, seq: int | None) -> e.MessageAdded:
    """Take back the answer to the question that message `seq`, or the last, belongs to."""
    through = draft.state.seq if seq is None else visible_message(draft, seq).seq
    earlier = visible_messages(draft, draft.state.cleared - 1, through, backwards=True, page=16)
    question = _question_of(message for message in earlier if message.role != "system")
    if question is None or not question.usable:
        raise InvalidInput(f"conversation {draft.label} has no question to answer again")
    withdraw_from(draft, "regenerated", question.seq + 1, {question.member})
    return question


def _question_of(newest_first: Iterator[e.MessageAdded]) -> e.MessageAdded | None:
    """The user message that the first of these is, or answers. An erased one may be anyone's."""
    last = next(newest_first, None)
    if last is None or last.role == "user":
        return last
    questions = (message for message in newest_first if message.role == "user")
    return next((q for q in questions if q.member == last.member or q.erased or last.erased), None)


def withdraw_from(
    draft: Draft,
    reason: Withdrawal,
    first: int,
    members: Collection[str | None],
    spared: Collection[int] = (),
) -> list[int]:
    """All from a seq on, except a group's other members' messages and its notes to everyone,
    and the `spared` ones.

    Returns the seqs of the messages that stay.
    """
    last, is_group = draft.state.seq, any(members)
    others = [
        message.seq
        for message in visible_messages(draft, first - 1)
        if message.seq in spared
        or (
            message.member not in members
            and (message.member or (is_group and message.role == "system"))
        )
    ]
    for before, after in pairwise([first - 1, *others, last + 1]):
        withdraw(draft, reason, before + 1, after - 1)
    return others


def withdraw(draft: Draft, reason: Withdrawal, first: int, last: int) -> None:
    state = draft.state
    count = rounds = 0
    for message in visible_messages(draft, first - 1, last):
        count += 1
        rounds += _is_question(message) and message.seq >= state.cleared
    if not count:
        return
    question, opening, floor = state.question, state.first_question, state.floor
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
