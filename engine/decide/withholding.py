"""Keeping what a provider has refused out of later requests. The history keeps all of it."""

from collections.abc import Sequence
from itertools import takewhile

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.request.context import Context


def withhold(
    draft: Draft, seqs: Sequence[int], request: e.RequestRecorded, attachments_only: bool = False
) -> None:
    draft.record(
        e.MessagesWithheld(
            **draft.stamp(),
            messages=tuple(seqs),
            request=request.seq,
            attachments_only=attachments_only,
            model=request.model,
        )
    )


def newest_input(conversation: ConversationAt, request: e.RequestRecorded) -> list[int]:
    """What a request asked the model to go on from: its last step's results, or its question."""
    sent = visible_messages(conversation, request.question, request.seq, backwards=True, page=16)
    results = [message.seq for message in takewhile(lambda found: found.role == "tool", sent)]
    return results[::-1] or ([request.question] if request.question else [])


def last_reply(conversation: ConversationAt, request: e.RequestRecorded) -> e.MessageAdded | None:
    after = conversation.state.cleared - 1
    sent = visible_messages(conversation, after, request.seq, backwards=True, page=16)
    return next((message for message in sent if message.role == "assistant"), None)


def is_all_that_is_new(conversation: ConversationAt, request: e.RequestRecorded) -> bool:
    """Whether a provider has accepted everything in a request but its one newest message."""
    reply = last_reply(conversation, request)
    if reply and not (reply.request and reply.status == "completed"):
        return False
    since = reply.seq if reply else conversation.state.cleared - 1
    return len(list(visible_messages(conversation, since, request.seq))) == 1


def suspects_in(conversation: ConversationAt, context: Context) -> list[int]:
    """The seqs of all that a context sends beside its question, oldest first."""
    state, question = conversation.state, conversation.event(context.question, e.MessageAdded)
    history = visible_messages(conversation, context.start - 1)
    seqs = {message.seq for message in history if message.usable and message.content}
    seqs |= {*state.pins, *question.quotes, *(found.message.seq for found in context.recalled)}
    summary = [context.summary] if context.summary else []
    return summary + sorted(seqs - {question.seq, *state.withheld})
