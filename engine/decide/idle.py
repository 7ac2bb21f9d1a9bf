"""What time alone does to a conversation: it expires, or is summarised while idle."""

from itertools import islice

from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model.events import ConversationEnded


def has_expired(draft: Draft) -> bool:
    minutes = draft.policy.expire_after_minutes
    return minutes is not None and _idle_for(draft, minutes)


def expire(draft: Draft) -> bool:
    if expired := has_expired(draft):
        draft.record(ConversationEnded(**draft.stamp(), reason="expired"))
    return expired


def idle_summary_through(draft: Draft) -> int:
    """The last seq that an idle summary should take now, or 0."""
    policy, summary = draft.policy, draft.summary
    if not (policy.idle_summary and policy.group_context_sharing):
        return 0
    if not _idle_for(draft, policy.idle_minutes):
        return 0
    after = summary.through if summary else draft.state.cleared - 1
    retain = policy.idle_retain_messages
    usable = (
        message for message in visible_messages(draft, after, backwards=True) if message.usable
    )
    newest = list(islice(usable, max(policy.idle_min_messages, retain + 100)))
    if len(newest) < policy.idle_min_messages:
        return 0
    while 0 < retain < len(newest) and newest[retain - 1].role == "tool":
        retain += 1  # a result stays with its call
    return newest[retain].seq if retain < len(newest) else 0


def _idle_for(draft: Draft, minutes: float) -> bool:
    return not draft.state.turn and draft.now - draft.state.updated_at >= minutes * 60_000
