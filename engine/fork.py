"""Starting a conversation from a message of another, without copying its history."""

import os

from turnlog.engine import decisions
from turnlog.engine import events as e
from turnlog.engine.errors import Conflict, NotFound
from turnlog.engine.handle import Handle
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.journal import now
from turnlog.engine.log.lineage import Lineage
from turnlog.engine.log.visible import Withdrawn, visible_messages


def fork(parent: Head, seq: int | None, child: Handle) -> None:
    """Store `child` as `parent` stood at message `seq`, which may be a withdrawn one."""
    if seq is None:
        seq = next((message.seq for message in visible_messages(parent, backwards=True, page=1)), 0)
    if not 0 < seq <= parent.state.seq or not any(parent.oldest(e.MessageAdded, seq - 1, seq)):
        raise NotFound(f"conversation {parent.lineage.label} has no message {seq}")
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
    lineage = Lineage(parent.lineage.store, os.urandom(8).hex(), started)
    draft = Draft(Head(lineage, then.state, then.hash), started.at)
    draft.record(started)
    for first, last in Withdrawn(parent, seq).spans:
        if last < seq:  # retracted since, and must not come back
            decisions.withdraw(draft, "retracted", first, last)
    if child.stream or not lineage.store.append([draft.batch])[0]:
        raise Conflict(f"there is already a conversation {child.name!r}")
    child.committed(draft)
