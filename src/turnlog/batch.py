"""Several commands that are to land together."""

from functools import partial
from typing import Any, Self, Unpack

from turnlog.adapters.messages.reading import MessageFields, read_edit, read_one
from turnlog.engine.decide import commands, exchange, withdrawals
from turnlog.engine.decide.adding import Command
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_message
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.limits import clean_json
from turnlog.engine.model.messages import Input, NewMessage


class Batch:
    """Collects commands for `Conversation.write`. No moderator sees them, and nothing is stored
    before that call. Each method returns the batch."""

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.messages: list[NewMessage | None] = []  # what they will add; None for an edit's

    def add(self, role: str, content: Input | None, **fields: Unpack[MessageFields]) -> Self:
        """A system message is a note in the history, even if it is the first."""
        message = read_one(role, content, fields)
        self.messages.append(message)
        return self._then(partial(exchange.add, message=message))

    def edit(self, seq: int, content: Input) -> Self:
        def edit(draft: Draft) -> MessageAdded:
            new = read_edit(visible_message(draft, seq).role, content)
            return withdrawals.edit(draft, seq, new)

        self.messages.append(None)
        return self._then(edit)

    def retract(self, seq: int) -> Self:
        return self._then(partial(withdrawals.retract, seq=seq))

    def annotate(self, seq: int, data: Any) -> Self:
        """Attach JSON of your own to a message, as an event. A purge of the message takes it."""
        return self._then(partial(commands.annotate, seq=seq, data=clean_json(data, "the data")))

    def clear(self) -> Self:
        return self._then(commands.clear)

    def _then(self, command: Command) -> Self:
        self.commands.append(command)
        return self
