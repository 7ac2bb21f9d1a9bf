"""From a trail to the rows that replace the erased ones, and the events that record the purge."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from turnlog.engine.decide import lease
from turnlog.engine.log import codec
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.journal import now
from turnlog.engine.log.lineage import Lineage
from turnlog.engine.log.store import Erasure
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.texts import DIGEST_FIELDS, stored_texts
from turnlog.engine.purge.trail import DIGESTS, Groups, Trail

_NAMED_BY_DIGEST = re.compile(r"(.+?)(?:-[0-9a-f]{12}){1,2}(?:-[0-9]+)?")
_CHARS_KEPT_OF_EACH = 4_096
_MOST_CHARS_KEPT = 8 * 2**20


class ErasedText:
    """The start of each erased text, for the store to look for in its files.

    `texts` becomes None once there is too much to keep, or some that cannot be read.
    """

    def __init__(self) -> None:
        self.texts: list[str] | None = []
        self._chars = 0

    def note(self, event: e.Event | None, groups: Groups) -> None:
        if event is None or self.texts is None or self._chars > _MOST_CHARS_KEPT:
            self.texts = None
            return
        found = [getattr(event, digest, "") for digest in DIGEST_FIELDS]
        if groups is None:
            found += [text[:_CHARS_KEPT_OF_EACH] for _, text in stored_texts(event)]
        self.texts += filter(None, found)
        self._chars += sum(map(len, found))


class StandIns:
    """What replaces an id or a user that `forbids` a purge to leave. One user keeps one stand-in,
    so that their conversations stay together."""

    def __init__(self, forbids: Callable[[str], bool]) -> None:
        self.forbids = forbids
        self._users: dict[str, str] = defaultdict(_stand_in)

    def user(self, user: str | None) -> str | None:
        return self._users[user] if user and self.forbids(user) else user


def is_touched(conversation: ConversationAt, trail: Trail) -> bool:
    deletes = trail.target.deletes and not conversation.state.deleted
    has_work = trail.target.whole or trail.to_erase or trail.inherits or deletes
    return bool(has_work) and not conversation.state.purged


def erasure_of(
    conversation: ConversationAt, trail: Trail, stand_ins: StandIns, erased: ErasedText
) -> Erasure:
    draft, whole = Draft(conversation, now()), trail.target.whole
    if (whole or trail.target.deletes) and not draft.state.deleted:
        draft.record(e.ConversationDeleted(**draft.stamp()))
    takes_name = whole
    if not whole:
        _stop_turn(draft, trail)
        _keep_policy(draft, trail, stand_ins.forbids)
        takes_name = _keep_identity(draft, trail, stand_ins)
    draft.record(e.EventsPurged(**draft.stamp(), whole=whole, events=tuple(sorted(trail.to_erase))))
    rows = _erased_rows(conversation, trail, erased)
    return Erasure(draft.batch, rows, takes_name, whole or bool(trail.to_erase))


def _stop_turn(draft: Draft, trail: Trail) -> None:
    """A running turn holds the old text, and could write it again."""
    state = draft.state
    if (state.turn or state.saved_reply) and not (state.deleted or draft.damage):
        lease.close_now(draft, keep_text=not trail.erase_unfinished_reply(draft))


def _keep_policy(draft: Draft, trail: Trail, forbids: Callable[[str], bool]) -> None:
    """Without the rest of an erased policy, a group's members could see each other."""
    if draft.state.deleted or not trail.has(draft.state.policy):
        return
    policy = draft.policy
    texts = {"global_system_prompt": policy.global_system_prompt, "end_notice": policy.end_notice}
    matched = [name for name, text in texts.items() if forbids(text)]
    kept = policy.model_copy(update=dict.fromkeys(matched or texts, ""))
    draft.record(e.PolicyChanged(**draft.stamp(), own=draft.state.own_policy, policy=kept))


def _keep_identity(draft: Draft, trail: Trail, stand_ins: StandIns) -> bool:
    """Replace an id or a user that gives erased text away. Returns whether it did."""
    state = draft.state
    try:
        started = draft.started
    except DamagedEvent:
        return state.started in trail.to_erase
    if started.fingerprint and trail.to_erase:
        trail.to_erase.setdefault(state.started, DIGESTS)
    identity = state.reidentified or state.started
    has_digest = bool(trail.to_erase) and is_named_by_digest(draft)
    if not (has_digest or trail.to_erase.get(identity, DIGESTS) is None):
        return False
    trail.to_erase[identity] = None
    renames = has_digest or stand_ins.forbids(started.name)
    draft.record(
        e.ConversationReidentified(
            **draft.stamp(),
            name=_stand_in() if renames else started.name,
            generation=1 if renames else started.generation,
            user=stand_ins.user(started.user),
            source=started.source,
        )
    )
    return True


def is_named_by_digest(conversation: ConversationAt) -> bool:
    """Imports into a store of format 1 named a conversation after a digest of its messages.

    The digest followed `import`, the file's format, or an id that was already taken.
    """
    started = conversation.started
    match = _NAMED_BY_DIGEST.fullmatch(started.name) if started.source else None
    if match is None:
        return False
    return match[1] in ("import", started.source) or bool(
        conversation.lineage.store.find_name(match[1])
    )


def _stand_in() -> str:
    return f"purged-{os.urandom(4).hex()}"


def _erased_rows(
    conversation: ConversationAt, trail: Trail, erased: ErasedText
) -> Iterator[codec.Row]:
    own = Lineage(conversation.lineage.store, conversation.stream, None)
    if trail.target.whole:
        rows = own.rows(0, conversation.state.seq, page=1_000)
    else:
        rows = (row for seq in sorted(trail.to_erase) for row in own.rows(seq - 1, seq))
    for row in rows:
        seq, kind, data = row
        groups = trail.to_erase.get(seq)
        try:
            erased.note(own.decode(row), groups)
            yield seq, kind, codec.erase(data, groups)
        except (DamagedEvent, ValueError):
            erased.note(None, groups)
            yield codec.void(row)
