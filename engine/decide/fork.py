"""Starting a conversation from a message of another, without copying its history."""

import warnings

from turnlog.engine.decide import withdrawals
from turnlog.engine.decide.reference import ConversationRef
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.journal import now
from turnlog.engine.log.lineage import Lineage, new_stream
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, NotFound
from turnlog.engine.model.limits import whole_numbers


def fork(parent: ConversationAt, seq: int | None, child: ConversationRef) -> None:
    """Store `child` as `parent` stood at message `seq`, which may be a withdrawn one."""
    whole_numbers(seq=seq)
    store = parent.lineage.store
    while not (child.stream or store.find_name(child.name, child.generation)):
        draft = _forked(parent, _last_shared(parent, seq), child)
        if store.append([draft.batch])[0]:
            child.committed(draft)
            return
        parent = parent.refreshed()  # it was purged meanwhile, or the store went back
        if parent.state.purged:
            raise NotFound(f"conversation {parent.label} was deleted")
    raise Conflict(f"there is already a conversation {child.name!r}")


def _last_shared(parent: ConversationAt, seq: int | None) -> int:
    if seq is None and parent.damage:
        warnings.warn(f"the fork has only the good part: {parent.damage}", stacklevel=1)
        parent = parent.at(parent.damage.seq - 1)
    if seq is None and parent.state.messages:  # all of it, but for a turn that is still running
        return parent.state.turn_question if parent.state.turn else parent.state.seq
    if not (seq and any(parent.oldest(e.MessageAdded, seq - 1, seq))):
        raise NotFound(f"conversation {parent.label} has no message {seq or 'yet'}")
    return seq


def _forked(parent: ConversationAt, seq: int, child: ConversationRef) -> Draft:
    then = parent.at(seq)
    if then.damage:
        raise then.damage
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
    draft = Draft(ConversationAt(lineage, then.state, then.hash), started.at)
    draft.batch.decided_on = parent.link
    draft.record(started)
    for withdrawn in parent.sound(e.MessagesWithdrawn, seq):
        if withdrawn.span[1] < seq:  # retracted since, and must not come back
            withdrawals.withdraw(draft, "retracted", *withdrawn.span)
    return draft
