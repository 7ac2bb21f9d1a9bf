"""How a message enters the log. Every entry, from a turn to an import, goes through here."""

from typing import Any

from turnlog.engine.decide.answers import (
    asker_of,
    awaited_request,
    member_of,
    open_calls,
    unanswered_requests,
)
from turnlog.engine.decide.model_limits import unread_limit
from turnlog.engine.decide.withholding import presume_cause
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.members import may_see
from turnlog.engine.log.visible import visible_message
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import Conflict, InvalidInput
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.messages import NewMessage, Verdict
from turnlog.engine.model.parts import Usage


def add(draft: Draft, message: NewMessage, **fields: Any) -> e.MessageAdded:
    """A message of any role. `fields` override the message's own."""
    if message.role == "assistant":
        return record_reply(draft, message, **fields)
    return accept(draft, message, **fields)


def accept(
    draft: Draft, message: NewMessage, verdict: Verdict | None = None, **fields: Any
) -> e.MessageAdded:
    """Add what a user, a tool or the application said, with the moderator's verdict on it.

    A retry writes nothing, and returns the message that the first attempt added.
    """
    if earlier := written_before(draft, message):
        return earlier
    if verdict and verdict.blocked:
        fields["status"] = "rejected"
    added = _record(draft, message, fields)
    if verdict:
        _record_verdict(draft, added, verdict)
    return added


def record_reply(
    draft: Draft,
    reply: NewMessage,
    request: e.RequestRecorded | None = None,
    verdict: Verdict | None = None,
    original: str = "",
    **fields: Any,
) -> e.MessageAdded:
    """Add what the assistant said, linked to its `request`, or to the one that awaits it.

    Of a reply that the `verdict` blocked, `original` is what the model wrote. It also records what
    the reply shows of the provider: that it refused the request, or did not read all of it.
    """
    if earlier := written_before(draft, reply):
        return earlier
    if request := request or awaited_request(draft, reply.member):
        fields["request"] = request.seq
        fields["model"] = request.model or reply.extra.get("model")
        fields["member"] = reply.member or asker_of(draft, request)
    usage = reply.extra.get("usage")
    unread = unread_limit(draft, request, usage.input) if request and usage else None
    if request and not request.prepared:
        fields["usage"] = usage_of(request, reply)
    added = _record(draft, reply, fields)
    if verdict:
        _record_verdict(draft, added, verdict, original)
    if unread:
        draft.record(e.LimitLearned.model_validate(draft.stamp() | unread))
    if request and added.status == "refused":
        presume_cause(draft, request)
    return added


def usage_of(request: e.RequestRecorded, reply: NewMessage) -> Usage | None:
    """The provider's count or, for a reply that came with none, our estimate."""
    usage: Usage | None = reply.extra.get("usage")
    if (usage and (usage.input or usage.output)) or not reply.content:
        return usage
    return Usage(input=request.tokens, output=reply.tokens, estimated=True)


def conclude(draft: Draft) -> bool:
    """After a write's last message: end the conversation if that answered its last round.

    Returns whether it did. A reply that failed leaves the round open, so that it can be retried,
    and so does a call with no result, or another member's request with no reply.
    """
    policy, state = draft.policy, draft.state
    if not policy.auto_end or state.rounds < policy.max_rounds or state.turn or state.ended:
        return False
    last = next(draft.newest(e.MessageAdded, draft.base_seq), None)
    if last is None or last.role != "assistant":
        return False
    is_only_thought = bool(last.parts) and not last.text
    if is_only_thought or last.replaces or last.status == "failed":
        return False
    if open_calls(draft, state.question) or any(unanswered_requests(draft)):
        return False
    draft.record(e.ConversationEnded(**draft.stamp(), reason="max_rounds"))
    return True


def written_before(draft: Draft, message: NewMessage) -> e.MessageAdded | None:
    """The message that an earlier write with the same idempotency key added."""
    key = message.extra.get("key")
    if key is None:
        return None
    if key in draft.batch.keys:
        raise InvalidInput("two of the messages have the same key")
    seq = draft.lineage.store.find_key(draft.stream, key)
    if seq is None or seq > draft.base_seq:  # a newer one makes the commit conflict and retry
        return None
    earlier = draft.event(seq, e.MessageAdded)
    is_anothers = earlier.member != message.member and (message.member or message.role == "user")
    if is_anothers or (earlier.role, earlier.content) != (message.role, message.content):
        raise Conflict(f"the key {key!r} was already used for another message ({seq})")
    return earlier


def quote(draft: Draft, seq: int, member: str | None, detected: bool) -> None:
    """Note that the member's next message points back at another."""
    quoted = visible_message(draft, seq)
    if not quoted.usable:
        raise InvalidInput(f"message {seq} was rejected or erased, and cannot be quoted")
    if not may_see(draft.policy, member, quoted):
        raise InvalidInput(f"message {seq} is another member's, and cannot be quoted")
    draft.record(e.MessageQuoted(**draft.stamp(), message=seq, detected=detected))


def _record(draft: Draft, message: NewMessage, fields: dict[str, Any]) -> e.MessageAdded:
    values = {
        "seq": draft.state.seq + 1,
        "at": draft.now,
        "role": message.role,
        "content": message.content,
        "tokens": message.tokens,
        **message.extra,
        **fields,
    }
    if "member" not in values:
        values["member"] = member_of(draft, message, ends_turn="turn" in fields)
    event: e.MessageAdded = e.MessageAdded.__pydantic_validator__.validate_python(values)
    return draft.record(event)


def _record_verdict(
    draft: Draft, message: e.MessageAdded, verdict: Verdict, original: str = ""
) -> None:
    draft.record(
        e.MessageModerated(
            **draft.stamp(),
            message=message.seq,
            blocked=verdict.blocked,
            reason=clean_text(verdict.reason),
            original=original,
        )
    )
