"""Starting a conversation from a message of another, without copying its history."""

from turnlog.engine import events as e
from turnlog.engine import withdrawals
from turnlog.engine.errors import Conflict, NotFound
from turnlog.engine.handle import Handle
from turnlog.engine.limits import whole_numbers
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.journal import now
from turnlog.engine.log.lineage import Lineage, new_stream


def fork(parent: Head, seq: int | None, child: Handle) -> None:
    """Store `child` as `parent` stood at message `seq`, which may be a withdrawn one."""
    whole_numbers(seq=seq)
    if seq is None and parent.state.messages:  # all of it, but for a turn that is still running
        seq = parent.state.turn_question if parent.state.turn else parent.state.seq
    elif not (seq and any(parent.oldest(e.MessageAdded, seq - 1, seq))):
        raise NotFound(f"conversation {parent.lineage.label} has no message {seq or 'yet'}")
    then = parent.at(seq)
    segments = parent.lineage.segments
    started = e.ConversationStarted(
        seq=seq + 1,
        at=now(),
        generation=child.generation,
        ancestry=tuple((stream, min(end, seq)) for stream, after, end in segments if after < seq),
        parent_hash=then.hash.decode(),
        name=child.name,
        user=parent.started.user,
    )
    lineage = Lineage(parent.lineage.store, new_stream(), started)
    draft = Draft(Head(lineage, then.state, then.hash), started.at)
    draft.record(started)
    for withdrawn in parent.oldest(e.MessagesWithdrawn, seq):
        if withdrawn.span[1] < seq:  # retracted since, and must not come back
            withdrawals.withdraw(draft, "retracted", *withdrawn.span)
    if child.stream or not lineage.store.append([draft.batch])[0]:
        raise Conflict(f"there is already a conversation {child.name!r}")
    child.committed(draft)
