"""Which replies may have their signed reasoning sent back.

A provider binds that reasoning to all that came before it, and refuses it after anything else. So
a request that offers tools records a digest of its context, and a later one compares.
"""

from hashlib import sha256

import orjson

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.events import MessageAdded, RequestRecorded
from turnlog.engine.request.blocks import Attached, Block
from turnlog.engine.request.context import Context
from turnlog.engine.request.ports import Options

_DIGITS = 16


def read_prefix(
    conversation: ConversationAt, context: Context, options: Options
) -> tuple[str, list[int]]:
    """The digest to record, and the seqs of the tool loop's replies whose prefix is unchanged."""
    if not options.tools and context.blocks[-1].role == "user":  # no tool loop, now or next
        return "", []
    digest = sha256(orjson.dumps([options.tools, str(context.system)]))
    unchanged = []
    for block in context.blocks:
        reply = block.message
        if reply and reply.seq > context.question and _is_signed_step(block):
            so_far = digest.hexdigest()[:_DIGITS]
            if _followed(conversation, reply, so_far):
                unchanged.append(reply.seq)
        digest.update(block.digest)
    return digest.hexdigest()[:_DIGITS], unchanged


def _is_signed_step(block: Block) -> bool:
    return block.has_calls and any(isinstance(item, Attached) for item in block.body()[0])


def _followed(conversation: ConversationAt, reply: MessageAdded, prefix: str) -> bool:
    """Whether the reply was written after this very prefix. With no digest, we assume so."""
    if not reply.request:
        return True
    request = conversation.event(reply.request, RequestRecorded)
    return not request.erased and request.prefix in ("", prefix)
