"""The small commands, and the checks that any write may begin with."""

from typing import Any

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_message
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, ConversationClosed, InvalidInput, NotFound


def require_open(conversation: ConversationAt) -> None:
    if conversation.damage and not conversation.state.deleted:
        raise conversation.damage.with_traceback(None)
    if conversation.state.ended or conversation.state.deleted:
        how = "deleted" if conversation.state.deleted else "ended"
        raise ConversationClosed(
            f"conversation {conversation.label} was {how}; ask for its id again to start a new one"
        )


def require_seq(draft: Draft, expected: int | None) -> None:
    if expected is not None and expected != draft.base_seq:
        raise Conflict(f"conversation {draft.label} is at event {draft.base_seq}, not {expected}")


def clear(draft: Draft) -> None:
    # A running turn keeps its question, or its reply would open the new context alone.
    floor = draft.state.turn_question if draft.state.turn else draft.state.seq + 1
    draft.record(e.ContextCleared(**draft.stamp(), floor=floor))


def pin(draft: Draft, seq: int) -> None:
    if not visible_message(draft, seq).usable:
        raise InvalidInput(f"message {seq} was rejected or erased, and cannot be pinned")
    if seq not in draft.state.pins:
        draft.record(e.MessagePinned(**draft.stamp(), message=seq))


def unpin(draft: Draft, seq: int) -> None:
    if seq not in draft.state.pins:
        raise NotFound(f"message {seq} of conversation {draft.label} is not pinned")
    draft.record(e.MessageUnpinned(**draft.stamp(), message=seq))


def annotate(draft: Draft, seq: int, data: Any) -> None:
    if visible_message(draft, seq).erased:
        raise InvalidInput(f"message {seq} was erased, and cannot be annotated")
    draft.record(e.MessageAnnotated(**draft.stamp(), message=seq, data=data))


def load_skill(draft: Draft, name: str, instructions: str) -> None:
    loaded = (draft.event(seq, e.SkillLoaded) for seq in draft.state.skills)
    replaces = next((skill.seq for skill in loaded if skill.name == name), 0)
    draft.record(
        e.SkillLoaded(**draft.stamp(), replaces=replaces, name=name, instructions=instructions)
    )


def rename(draft: Draft, title: str) -> None:
    draft.record(e.ConversationRenamed(**draft.stamp(), title=title))


def activate(draft: Draft) -> None:
    draft.record(e.ConversationActivated(**draft.stamp()))


def require_new(draft: Draft) -> None:
    if draft.base_seq:
        raise Conflict(f"there is already a conversation {draft.label!r}")
