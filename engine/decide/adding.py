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
    """A system message in an empty conversation sets the prompt. What is then returned is not
    stored, and has the seq of the prompt's event."""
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
    require_seq(draft, expected)
    prompt, said = _prompt_and_rest(draft, messages)
    set_prompt(draft, prompt)
    added = [exchange.add(draft, new) for new in said]
    exchange.conclude(draft)
    return added


def extended_before(draft: Draft, messages: Sequence[NewMessage]) -> list[e.MessageAdded]:
    return added_before(draft, _prompt_and_rest(draft, messages)[1])


def added_before(draft: Draft, messages: Sequence[NewMessage | None]) -> list[e.MessageAdded]:
    """What an earlier attempt at a write added, if one of its messages has a key that was used.

    None stands for an edit's message. Raises `Conflict` if that attempt differed.
    """
    keyed = ((n, new) for n, new in enumerate(messages) if new and "key" in new.extra)
    earlier = ((n, exchange.written_before(draft, new)) for n, new in keyed)
    n, anchor = next(((n, found) for n, found in earlier if found), (0, None))
    if anchor is None:
        return []
    before = list(islice(draft.newest(e.MessageAdded, 0, anchor.seq - 1), n))[::-1]
    found = [*before, *islice(draft.oldest(e.MessageAdded, anchor.seq - 1), len(messages) - n)]
    pairs = zip(found, messages, strict=False)
    if len(found) < len(messages) or any(new and old.content != new.content for old, new in pairs):
        raise Conflict("that key was already used for other messages")
    return found


def _prompt_and_rest(
    draft: Draft, messages: Sequence[NewMessage]
) -> tuple[str | None, list[NewMessage]]:
    """Some frameworks repeat the prompt in every step, and those copies are left out."""
    opening = list(takewhile(lambda message: message.role == "system", messages))
    prompt = "\n\n".join(text_of(message.content) for message in opening) if opening else None
    repeated = draft.prompt if prompt is None else prompt
    rest = messages[len(opening) :]
    return prompt, [new for new in rest if new.role != "system" or new.content != repeated]
