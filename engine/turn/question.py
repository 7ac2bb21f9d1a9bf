"""What a step or a tool is told of its turn."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.members import may_see
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.request.ports import ContextPort

_MOST_READ = 20


@dataclass(frozen=True, slots=True)
class Intent:
    """What the user wants. A `hint` goes to the model with the question."""

    name: str
    details: Mapping[str, Any] = field(default_factory=dict)
    hint: str | None = None


@dataclass(frozen=True, slots=True)
class Question:
    """`reply` is set once there is one.

    `await ask_model(purpose, instructions)` puts the question, and the reply if there is one, to
    the turn's model as a recorded request, and returns its answer.

    `repeated` has the seqs that `search` and `read` have given. A tool's result is taken to repeat
    those messages, and goes when one of them is retracted or purged.
    """

    message: MessageAdded
    conversation: str
    user: str | None
    metadata: Mapping[str, Any]
    ask_model: Callable[[str, str], Awaitable[str]]
    _record: ConversationAt = field(repr=False)
    _contexts: ContextPort = field(repr=False)
    intent: Intent | None = None
    reply: str = ""
    repeated: list[int] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.message.text

    def search(self, query: str) -> list[MessageAdded]:
        """The earlier messages that match best, of those that the asker may see."""
        return self._noted(self._contexts.search(self._record, query, self.message.member))

    def read(self, first: int, count: int = 10) -> list[MessageAdded]:
        """Up to 20 messages that the asker may see, from a seq on."""
        record = self._record
        after = max(first, record.state.cleared, 1) - 1
        earlier = visible_messages(record, after, page=32)
        allowed = (found for found in earlier if self._may_read(found))
        return self._noted(list(islice(allowed, min(max(count, 1), _MOST_READ))))

    def _may_read(self, message: MessageAdded) -> bool:
        is_withheld = message.seq in self._record.state.withheld
        return may_see(self._record.policy, self.message.member, message) and not is_withheld

    def _noted(self, messages: list[MessageAdded]) -> list[MessageAdded]:
        self.repeated.extend(message.seq for message in messages)
        return messages
