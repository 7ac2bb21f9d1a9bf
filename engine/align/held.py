"""Going on from a reply that the provider holds, for a client that sends only what follows it."""

from itertools import takewhile

from turnlog.engine.decide import exchange, withdrawals
from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import Withdrawn, visible_messages
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.messages import NewMessage


def newest_reply(draft: Draft) -> MessageAdded | None:
    """The newest that a provider finished, since it keeps no other in its own conversation."""
    messages = visible_messages(draft, backwards=True, page=16)
    return next((m for m in messages if m.request and m.status == "completed"), None)


def return_to(draft: Draft, reply: MessageAdded) -> int:
    """The reply's seq in the history. If the client had left its branch, that is added again."""
    if reply.seq not in Withdrawn(draft, reply.seq):
        return reply.seq
    withdrawn = Withdrawn(draft)
    then = visible_messages(draft.base.at(reply.seq), backwards=True, page=16)
    branch = list(takewhile(lambda message: message.seq in withdrawn, then))[::-1]
    withdrawals.withdraw(draft, "branched", branch[0].seq, draft.state.seq)
    for message in branch:
        if message.usable:
            fields = {"speaker": message.speaker, "observed": True, "replaces": message.seq}
            exchange.add(draft, NewMessage(message.role, message.content, message.tokens, fields))
    return draft.state.seq
