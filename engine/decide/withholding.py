"""Keeping what a provider has refused out of later requests. The history keeps all of it."""

from collections.abc import Sequence
from itertools import islice, takewhile

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.request.context import Context


def withhold(
    draft: Draft,
    seqs: Sequence[int],
    request: e.RequestRecorded,
    presumed: bool = False,
    attachments_only: bool = False,
) -> None:
    draft.record(
        e.MessagesWithheld(
            **draft.stamp(),
            messages=tuple(seqs),
            request=request.seq,
            presumed=presumed,
            attachments_only=attachments_only,
            model=request.model,
        )
    )


def presume_cause(draft: Draft, request: e.RequestRecorded) -> None:
    """After a refused reply. Sent again, what it answered would likely be refused again."""
    is_known = any(draft.oldest(e.MessagesWithheld, request.seq))
    if not is_known and (newest := newest_input(draft, request)):
        withhold(draft, newest, request, presumed=True)


def newest_input(conversation: ConversationAt, request: e.RequestRecorded) -> list[int]:
    """What a request asked the model to go on from: its last step's results, or its question."""
    sent = visible_messages(conversation, request.question, request.seq, backwards=True, page=16)
    results = [message.seq for message in takewhile(lambda found: found.role == "tool", sent)]
    return results[::-1] or ([request.question] if request.question else [])


def last_reply(conversation: ConversationAt, request: e.RequestRecorded) -> e.MessageAdded | None:
    after = conversation.state.cleared - 1
    sent = visible_messages(conversation, after, request.seq, backwards=True, page=16)
    return next((message for message in sent if message.role == "assistant"), None)


def is_question_all_that_is_new(conversation: ConversationAt, request: e.RequestRecorded) -> bool:
    """Whether a provider has accepted everything in a request but its question, for all we know."""
    reply = last_reply(conversation, request)
    if reply and not (reply.request and reply.status == "completed"):
        return False
    since = reply.seq if reply else conversation.state.cleared - 1
    new = islice(visible_messages(conversation, since, request.seq), 2)
    return [message.seq for message in new] == [request.question]


def suspects_in(conversation: ConversationAt, context: Context) -> list[int]:
    """The seqs of all that a context sends beside its question, oldest first."""
    state, question = conversation.state, conversation.event(context.question, e.MessageAdded)
    history = visible_messages(conversation, context.start - 1)
    seqs = {message.seq for message in history if message.usable and message.content}
    seqs |= {*state.pins, *question.quotes, *(found.message.seq for found in context.recalled)}
    seqs.update(context.kept.seqs)
    summary = [context.summary] if context.summary else []
    return summary + sorted(seqs - {question.seq, *state.withheld})
