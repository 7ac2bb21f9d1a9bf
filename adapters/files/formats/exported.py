"""A conversation as an export shows it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from turnlog.engine.decide.reference import conversation_id
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import Withdrawn, visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.events import MessageAdded
from turnlog.projections.history import UNTITLED, title

_WITH_PROMPTS = tuple(
    kind.type for kind in (MessageAdded, e.PromptChanged, e.PromptPatched, e.TurnGuided)
)


@dataclass(frozen=True, slots=True)
class Exported:
    """`is_renamed` says that `title` was given.

    `entries` can be read more than once. They are the messages and, as text, each system prompt
    before the first message that was answered under it.
    """

    id: str
    created_at: int
    entries: Callable[[], Iterator[MessageAdded | str]]
    title: str = UNTITLED
    is_renamed: bool = False
    user: str | None = None
    metadata: dict[str, Any] | None = None

    @classmethod
    def of(
        cls,
        conversation: ConversationAt,
        only: Collection[int] | None,
        on_damage: Callable[[DamagedEvent], object],
    ) -> Exported:
        """With `only`, it is one member's share of a group: those messages, and nothing else."""

        def entries() -> Iterator[MessageAdded | str]:
            try:
                if only is None:
                    yield from _with_prompts(conversation)
                else:
                    yield from (m for m in visible_messages(conversation) if m.seq in only)
            except DamagedEvent as damage:
                on_damage(damage)

        started, state = conversation.started, conversation.state
        id = conversation_id(conversation.lineage.store, started.name, started.generation)
        if only is not None:
            return cls(id, state.created_at, entries)
        return cls(
            id,
            state.created_at,
            entries,
            title=title(conversation),
            is_renamed=bool(state.title),
            user=started.user,
            metadata=conversation.metadata,
        )


def _with_prompts(conversation: ConversationAt) -> Iterator[MessageAdded | str]:
    """It ends under today's prompt, so that an import goes on as the conversation would."""
    given = ""
    question: MessageAdded | None = None  # it waits, since a turn's own prompt comes after it
    try:
        for message, prompt in _under_prompts(conversation):
            # Nothing may come between a call and its result, or between a question and its reply.
            is_due = message.role == "assistant" or (not given and message.role != "tool")
            if prompt != given and is_due and (question or message.role != "user"):
                yield (given := prompt)
            yield from filter(None, [question])
            question = message if message.role == "user" else None
            yield from () if question else (message,)
    except DamagedEvent:
        yield from filter(None, [question])
        raise
    yield from [conversation.prompt] * (conversation.prompt != given)
    yield from filter(None, [question])


def _under_prompts(conversation: ConversationAt) -> Iterator[tuple[MessageAdded, str]]:
    withdrawn = Withdrawn(conversation)
    usual, for_turn = "", None
    for event in conversation.events(types=_WITH_PROMPTS):
        if isinstance(event, e.TurnGuided):
            for_turn = event.system
        elif not isinstance(event, MessageAdded):
            usual = conversation.prompt_of(event.seq)
        else:
            if event.seq not in withdrawn:
                yield event, usual if for_turn is None else for_turn
            for_turn = None if event.turn else for_turn
