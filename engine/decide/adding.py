"""`add`, `extend` and `write`: messages that a caller gives us, with no model and no moderator."""

from collections.abc import Callable, Sequence
from itertools import islice, takewhile

from turnlog.engine.decide import exchange
from turnlog.engine.decide.commands import require_seq
from turnlog.engine.decide.settings import set_prompt
from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, InvalidInput
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import text_of

Command = Callable[[Draft], e.MessageAdded | None]
"""One step of a batch. It returns the message that it added, if any."""


def run_commands(
    draft: Draft, commands: Sequence[Command], expected: int | None
) -> list[e.MessageAdded]:
    require_seq(draft, expected)
    added = [message for command in commands if (message := command(draft))]
    exchange.conclude(draft)
    return added


def add_one(
    draft: Draft, message: NewMessage, expected: int | None, request: e.RequestRecorded | None
) -> e.MessageAdded:
    """A system message before any other sets the prompt, and stands for that event."""
    if earlier := exchange.written_before(draft, message):
        return earlier
    require_seq(draft, expected)
    if message.role == "system" and not draft.state.messages:
        set_prompt(draft, text_of(message.content))
        seq = draft.state.prompt
        return e.MessageAdded(seq=seq, at=draft.now, role="system", content=draft.prompt)
    if request:
        added = exchange.record_reply(draft, message, _stored(draft, request))
    else:
        added = exchange.add(draft, message)
    exchange.conclude(draft)
    return added


def _stored(draft: Draft, request: e.RequestRecorded) -> e.RequestRecorded:
    """Raises `InvalidInput` for another conversation's request."""
    for stored in draft.oldest(e.RequestRecorded, request.seq - 1, request.seq):
        if stored.at == request.at and stored.sha256 in ("", request.sha256):
            return stored
    raise InvalidInput(f"that request is not one of conversation {draft.label}")


def add_many(
    draft: Draft, messages: Sequence[NewMessage], expected: int | None
) -> list[e.MessageAdded]:
    """System messages that open the list set the prompt. Later ones are notes in the history."""
    if earlier := _added_before(draft, messages):
        return earlier
    require_seq(draft, expected)
    opening = list(takewhile(lambda message: message.role == "system", messages))
    if opening:
        set_prompt(draft, "\n\n".join(text_of(message.content) for message in opening))
    added = [exchange.add(draft, new) for new in _but_the_prompt(draft, messages[len(opening) :])]
    exchange.conclude(draft)
    return added


def _added_before(draft: Draft, messages: Sequence[NewMessage]) -> list[e.MessageAdded]:
    """What an earlier write added under the first key. Raises `Conflict` if that differs."""
    keyed = [message for message in messages if "key" in message.extra]
    earlier = [exchange.written_before(draft, message) for message in keyed]
    if earlier and earlier[0]:
        wanted = _but_the_prompt(draft, messages[messages.index(keyed[0]) :])
        found = list(islice(draft.oldest(e.MessageAdded, earlier[0].seq - 1), len(wanted)))
        if [old.content for old in found] == [new.content for new in wanted]:
            return found
    if any(earlier):
        raise Conflict("that key was already used for other messages")
    return []


def _but_the_prompt(draft: Draft, messages: Sequence[NewMessage]) -> list[NewMessage]:
    """Some frameworks repeat the prompt in every step."""
    return [new for new in messages if new.role != "system" or new.content != draft.prompt]
