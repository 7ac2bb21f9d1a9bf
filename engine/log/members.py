"""What a member of a group may see. The context, recall, quotes and tools all ask here."""

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.policy import Policy


def is_for(member: str | None, message: MessageAdded) -> bool:
    """Whether it is the member's own, answers them, or is a note to everyone."""
    return message.member == member or (message.role == "system" and not message.member)


def may_see(policy: Policy, member: str | None, message: MessageAdded) -> bool:
    return message.usable and (policy.group_context_sharing or is_for(member, message))
