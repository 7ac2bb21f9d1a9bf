"""A conversation as an export shows it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from turnlog.engine.decide.reference import conversation_id
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.events import MessageAdded
from turnlog.projections.history import UNTITLED, title


@dataclass(frozen=True, slots=True)
class Exported:
    """`messages` can be read more than once. `is_renamed` says that `title` was given."""

    id: str
    created_at: int
    messages: Callable[[], Iterator[MessageAdded]]
    title: str = UNTITLED
    is_renamed: bool = False
    user: str | None = None
    prompt: str = ""
    metadata: dict[str, Any] | None = None

    @classmethod
    def of(
        cls,
        conversation: ConversationAt,
        only: Collection[int] | None,
        on_damage: Callable[[DamagedEvent], object],
    ) -> Exported:
        """With `only`, it is one member's share of a group: those messages, and nothing else."""

        def messages() -> Iterator[MessageAdded]:
            try:
                yield from (
                    m for m in visible_messages(conversation) if only is None or m.seq in only
                )
            except DamagedEvent as damage:
                on_damage(damage)

        started, state = conversation.started, conversation.state
        id = conversation_id(conversation.lineage.store, started.name, started.generation)
        if only is not None:
            return cls(id, state.created_at, messages)
        return cls(
            id,
            state.created_at,
            messages,
            title=title(conversation),
            is_renamed=bool(state.title),
            user=started.user,
            prompt=conversation.prompt,
            metadata=conversation.metadata,
        )
