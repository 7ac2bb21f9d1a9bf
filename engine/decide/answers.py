"""What a message answers, where its caller does not say: which request, and which member."""

from collections.abc import Iterator

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import result_of

_EVENTS_LOOKED_BACK = 256
_EXCHANGE = (e.MessageAdded.type, e.RequestRecorded.type)


def awaited_request(conversation: ConversationAt, member: str | None) -> e.RequestRecorded | None:
    """The prepared request that a reply to this member answers, if there is one.

    With no member, only the newest request will do. Raises `InvalidInput` if that would guess
    between members who must not see each other's replies.
    """
    state = conversation.state
    if state.turn or state.request <= max(state.seq - _EVENTS_LOOKED_BACK, 0):
        return None
    waiting = _waiting_requests(conversation)
    if member is not None:
        return next((found for found in waiting if asker_of(conversation, found) == member), None)
    newest = next(waiting, None)
    if conversation.policy.group_context_sharing:
        return newest if newest and newest.seq == state.request else None
    if newest and next(waiting, None):
        raise InvalidInput("two members are waiting; say with member= whom this answers")
    return newest


def _waiting_requests(conversation: ConversationAt) -> Iterator[e.RequestRecorded]:
    """Newest first. A request waits until its member's exchange has another message."""
    moved_on: set[str | None] = set()
    after = max(conversation.state.seq - _EVENTS_LOOKED_BACK, 0)
    for event in conversation.events(after, types=_EXCHANGE, backwards=True, page=16):
        if isinstance(event, e.MessageAdded):
            if event.role != "system":
                moved_on.add(event.member)
        elif isinstance(event, e.RequestRecorded) and event.purpose == "reply":
            asker = asker_of(conversation, event)
            if event.prepared and asker not in moved_on:
                yield event
            moved_on.add(asker)


def asker_of(conversation: ConversationAt, request: e.RequestRecorded) -> str | None:
    if not request.question:
        return None
    return conversation.event(request.question, e.MessageAdded).member


def member_of(conversation: ConversationAt, message: NewMessage) -> str | None:
    """A result goes with its call, and a reply with the question that is being answered."""
    if message.role in ("user", "system"):
        return message.member
    if message.role == "tool" and (caller := _caller_of(conversation, message)):
        return caller.member
    state = conversation.state
    question = state.turn_question if state.turn else state.question
    return conversation.event(question, e.MessageAdded).member if question else None


def _caller_of(conversation: ConversationAt, message: NewMessage) -> e.MessageAdded | None:
    result = result_of(message.content)
    call_id = result.call_id if result else ""
    after = max(conversation.state.seq - _EVENTS_LOOKED_BACK, 0)
    for earlier in conversation.newest(e.MessageAdded, after):
        if any(call_id in ("", call.id) for call in earlier.tool_calls):
            return earlier
    return None
