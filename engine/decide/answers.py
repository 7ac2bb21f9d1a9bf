"""What a message answers, where its caller does not say: which request, and which member."""

from collections.abc import Iterator
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import ToolCall, result_of

_EVENTS_LOOKED_BACK = 256
_EXCHANGE = (e.MessageAdded.type, e.RequestRecorded.type)


def awaited_request(draft: Draft, member: str | None) -> e.RequestRecorded | None:
    """The prepared request that a reply to this member answers, if there is one.

    With no member, only the newest request will do. Raises `InvalidInput` if that would guess
    between members who must not see each other's replies.
    """
    state = draft.state
    if state.turn or state.request <= _looked_back_to(draft):
        return None
    if member is None and state.question > draft.base_seq:  # it came with its own question
        return None
    unanswered = unanswered_requests(draft)
    if member is None and not draft.policy.group_context_sharing:
        unanswered = iter(everyones := list(unanswered))
        askers = {asker_of(draft, found.request) for found in everyones}
        if len(askers) > 1 or (askers and _questioner(draft, state.question) not in askers):
            raise InvalidInput("two members are waiting; say with member= whom this answers")
    elif member is not None:
        unanswered = (found for found in unanswered if asker_of(draft, found.request) == member)
    found = next(unanswered, None)
    if found is None or found.is_outdated:
        return None
    return found.request if member or found.request.seq == state.request else None


class Unanswered(NamedTuple):
    """A prepared request. It `is_outdated` once its member has said more."""

    request: e.RequestRecorded
    is_outdated: bool


def unanswered_requests(conversation: ConversationAt) -> Iterator[Unanswered]:
    """Newest first, and at most one for each member."""
    settled: set[str | None] = set()
    said_more: set[str | None] = set()
    after = _looked_back_to(conversation)
    for event in conversation.events(after, types=_EXCHANGE, backwards=True, page=16):
        if isinstance(event, e.MessageAdded):
            if event.role != "system":
                (settled if event.role == "assistant" else said_more).add(event.member)
        elif isinstance(event, e.RequestRecorded) and event.purpose == "reply":
            asker = asker_of(conversation, event)
            if event.prepared and asker not in settled:
                yield Unanswered(event, asker in said_more)
            settled.add(asker)


def newest_question(conversation: ConversationAt, member: str) -> int:
    """Raises `InvalidInput` if the member has asked nothing since the last clear."""
    for message in visible_messages(conversation, conversation.state.cleared - 1, backwards=True):
        if message.role == "user" and message.usable and message.member == member:
            return message.seq
    raise InvalidInput(f"{member!r} has no message to answer in conversation {conversation.label}")


def asker_of(conversation: ConversationAt, request: e.RequestRecorded) -> str | None:
    return _questioner(conversation, request.question)


def member_of(conversation: ConversationAt, message: NewMessage, ends_turn: bool) -> str | None:
    """A result goes with its call, and a reply with the question that is being answered."""
    if message.role in ("user", "system"):
        return message.member
    if message.role == "tool" and (caller := _caller_of(conversation, message)):
        return caller.member
    state = conversation.state
    return _questioner(conversation, state.turn_question if ends_turn else state.question)


def _questioner(conversation: ConversationAt, question: int) -> str | None:
    return conversation.event(question, e.MessageAdded).member if question else None


def _caller_of(conversation: ConversationAt, message: NewMessage) -> e.MessageAdded | None:
    """Raises `InvalidInput` if that would guess between members who do not share a context."""
    result = result_of(message.content)
    call_id = result.call_id if result else ""
    callers = (
        earlier
        for earlier in conversation.newest(e.MessageAdded, _looked_back_to(conversation))
        if any(call_id in ("", call.id) for call in earlier.tool_calls)
    )
    newest = next(callers, None)
    came_with_its_call = newest is not None and newest.seq > conversation.stored_seq
    if conversation.policy.group_context_sharing or came_with_its_call:
        return newest
    waiting = {
        caller.member: caller
        for caller, call in open_calls(conversation, _looked_back_to(conversation))
        if call_id in ("", call.id)
    }
    if len(waiting) > 1:
        raise InvalidInput("two members wait for such a result; say with member= whose it is")
    return next(iter(waiting.values()), newest)


def open_calls(conversation: ConversationAt, after: int) -> list[tuple[e.MessageAdded, ToolCall]]:
    """The calls after a seq that have no result, each with the message that made it."""
    found: list[tuple[e.MessageAdded, ToolCall]] = []
    for message in visible_messages(conversation, after):
        found += [(message, call) for call in message.tool_calls]
        if result := result_of(message.content):
            answered = (
                n
                for n, (caller, call) in enumerate(found)
                if caller.member == message.member and result.call_id in ("", call.id)
            )
            if (n := next(answered, None)) is not None:
                del found[n]
    return found


def _looked_back_to(conversation: ConversationAt) -> int:
    return max(conversation.state.seq - _EVENTS_LOOKED_BACK, 0)
