"""What a conversation does when asked. Each function checks a command and records its events."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from turnlog.engine import events as e
from turnlog.engine.errors import Conflict, ConversationClosed, InvalidInput, NotFound
from turnlog.engine.limits import clean_text
from turnlog.engine.log.head import Draft, Head
from turnlog.engine.log.visible import visible_message
from turnlog.engine.messages import NewMessage
from turnlog.engine.parts import FilePart, ImagePart, text_of
from turnlog.engine.policy import Policy
from turnlog.engine.turn.steps import Verdict


def require_open(head: Head) -> None:
    if head.damage and not head.state.deleted:
        raise head.damage.with_traceback(None)
    if head.state.ended or head.state.deleted:
        how = "deleted" if head.state.deleted else "ended"
        raise ConversationClosed(
            f"conversation {head.lineage.label} was {how}; ask for its id again to start a new one"
        )


def require_seq(draft: Draft, expected: int | None) -> None:
    if expected is not None and expected != draft.base_seq:
        raise Conflict(
            f"conversation {draft.lineage.label} is at event {draft.base_seq}, not {expected}"
        )


def configure(
    draft: Draft,
    policy: Policy | None = None,
    system: str | None = None,
    metadata: dict[str, Any] | None = None,
) -> None:
    for kind, fields in changed(draft, policy, system, metadata):
        draft.record(kind(**draft.stamp(), **fields))


def changed(
    head: Head, policy: Policy | None, system: str | None, metadata: dict[str, Any] | None
) -> list[tuple[type[e.Event], dict[str, Any]]]:
    """The events that it would take to give a conversation these settings."""
    found: list[tuple[type[e.Event], dict[str, Any]]] = []
    if policy is not None and vars(policy) != vars(head.policy):
        found.append((e.PolicyChanged, {"policy": policy}))
    if system is not None and system != head.prompt:
        found.append((e.PromptChanged, {"text": system}))
    if metadata is not None and metadata != head.metadata:
        found.append((e.MetadataChanged, {"metadata": metadata}))
    return found


def add_message(draft: Draft, message: NewMessage, **fields: Any) -> e.MessageAdded:
    state = draft.state
    values = {
        "seq": state.seq + 1,
        "at": draft.now,
        "role": message.role,
        "content": message.content,
        "tokens": message.tokens,
        **message.extra,
        **fields,
    }
    if "member" not in values:
        if message.role == "user":
            values["member"] = values.get("speaker")
        elif message.role != "system" and state.question:
            values["member"] = _member_answered(draft)
    event: e.MessageAdded = e.MessageAdded.__pydantic_validator__.validate_python(values)
    return draft.record(event)


def _member_answered(draft: Draft) -> str | None:
    state = draft.state
    question = draft.event(state.turn_question if state.turn else state.question, e.MessageAdded)
    if not (state.turn or draft.policy.group_context_sharing):
        newest = list(islice(draft.newest(e.MessageAdded), 2))
        if len({message.member for message in newest if _is_prepared_for(draft, message)}) > 1:
            raise InvalidInput("two members are waiting; say with member= whom this answers")
    return question.member


def _is_prepared_for(head: Head, message: e.MessageAdded) -> bool:
    following = head.oldest(e.RequestRecorded, message.seq, message.seq + 2)
    return message.role == "user" and any(request.prepared for request in following)


def add_messages(draft: Draft, messages: Sequence[NewMessage]) -> list[e.MessageAdded]:
    """System messages that open the batch set the prompt. Later ones are notes in the history."""
    opening = next((n for n, new in enumerate(messages) if new.role != "system"), len(messages))
    if opening:
        configure(draft, system="\n\n".join(text_of(new.content) for new in messages[:opening]))
    added = []
    for message in messages[opening:]:
        if message.role == "assistant" and (request := _unanswered_request(draft)):
            added.append(add_message(draft, message, request=request.seq, model=request.model))
        elif message.role != "system" or message.content != draft.prompt:
            added.append(add_message(draft, message))
    return added


def add_system(draft: Draft, message: NewMessage) -> e.MessageAdded:
    """Before any message it sets the prompt, and stands for that event. Later it is a note."""
    if draft.state.messages:
        return written_before(draft, message) or add_message(draft, message)
    configure(draft, system=text_of(message.content))
    return e.MessageAdded(seq=draft.state.prompt, at=draft.now, role="system", content=draft.prompt)


def add_once(
    draft: Draft, messages: Sequence[NewMessage], expected: int | None
) -> list[e.MessageAdded]:
    """`add_messages`, unless a write with the same idempotency key has added them."""
    keyed = [message for message in messages if "key" in message.extra]
    if len(keyed) > 1 and len({message.extra["key"] for message in keyed}) < len(keyed):
        raise InvalidInput("two of the messages have the same key")
    earlier = [written_before(draft, message) for message in keyed]
    if earlier and earlier[0]:
        rest = messages[messages.index(keyed[0]) :]
        wanted = [new for new in rest if new.role != "system" or new.content != draft.prompt]
        found = list(islice(draft.oldest(e.MessageAdded, earlier[0].seq - 1), len(wanted)))
        if [old.content for old in found] == [new.content for new in wanted]:
            return found
    if any(earlier):
        raise Conflict("that key was already used for other messages")
    require_seq(draft, expected)
    return add_messages(draft, messages)


def checked_question(question: NewMessage) -> NewMessage:
    content = question.content
    media = (
        any(isinstance(part, ImagePart | FilePart) for part in content)
        if type(content) is tuple
        else False
    )
    if not (media or text_of(content).strip()):
        raise InvalidInput("the message is empty")
    return question


def reject(draft: Draft, question: NewMessage, verdict: Verdict) -> e.MessageAdded:
    rejected = written_before(draft, question) or add_message(draft, question, status="rejected")
    record_verdict(draft, rejected, verdict)
    return rejected


def record_verdict(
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


def _unanswered_request(head: Head) -> e.RequestRecorded | None:
    if head.state.request != head.state.seq:
        return None
    request = head.event(head.state.request, e.RequestRecorded)
    return request if request.prepared else None


def written_before(draft: Draft, message: NewMessage) -> e.MessageAdded | None:
    """The message that an earlier write with the same idempotency key added."""
    key = message.extra.get("key")
    seq = draft.lineage.store.find_key(draft.batch.stream, key) if key else None
    if seq is None or seq > draft.base_seq:  # a newer one makes the commit conflict and retry
        return None
    earlier = draft.event(seq, e.MessageAdded)
    if (earlier.role, earlier.content) != (message.role, message.content):
        raise Conflict(f"the key {key!r} was already used for another message ({seq})")
    return earlier


def ask(
    draft: Draft, question: NewMessage, quotes: Sequence[int], detected: bool = False, **fields: Any
) -> e.MessageAdded:
    """Add a user message, after an event for each message that it quotes."""
    for seq in quotes:
        quoted = visible_message(draft, seq)
        if not quoted.usable:
            raise InvalidInput(f"message {seq} was rejected or erased, and cannot be quoted")
        if not draft.policy.group_context_sharing and quoted.member != member_of(question):
            raise InvalidInput(f"message {seq} is another member's, and cannot be quoted")
        draft.record(e.MessageQuoted(**draft.stamp(), message=seq, detected=detected))
    return add_message(draft, question, quotes=tuple(quotes), **fields)


def member_of(question: NewMessage) -> str | None:
    return question.extra.get("member") or question.extra.get("speaker")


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
        raise NotFound(f"message {seq} of conversation {draft.lineage.label} is not pinned")
    draft.record(e.MessageUnpinned(**draft.stamp(), message=seq))


def load_skill(draft: Draft, name: str, instructions: str) -> None:
    loaded = (draft.event(seq, e.SkillLoaded) for seq in draft.state.skills)
    replaces = next((skill.seq for skill in loaded if skill.name == name), 0)
    draft.record(
        e.SkillLoaded(**draft.stamp(), replaces=replaces, name=name, instructions=instructions)
    )


def end_if_last_round(draft: Draft) -> bool:
    """After a reply: end the conversation if it has had all the rounds that its policy allows."""
    policy = draft.policy
    if policy.auto_end and draft.state.rounds >= policy.max_rounds and not draft.state.ended:
        draft.record(e.ConversationEnded(**draft.stamp(), reason="max_rounds"))
        return True
    return False


def end_notice(policy: Policy) -> str | None:
    if not policy.end_notify:
        return None
    return policy.end_notice or (
        f"This conversation has reached {policy.max_rounds} rounds and has ended. "
        "Your next message starts a new one."
    )
