"""A conversation's policy, system prompt and metadata. What is not given stays as it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.limits import clean_object, clean_text
from turnlog.engine.model.patches import small_patches
from turnlog.engine.model.policy import Policy, check_policy

_LONG_PROMPT_CHARS = 1_000


@dataclass(frozen=True, slots=True)
class PendingSettings:
    """Settings that were given and are not recorded yet.

    `policy` is the conversation's own. `log_policy` holds only where it has never had one.
    """

    policy: Policy | None = None
    system: str | None = None
    metadata: dict[str, Any] | None = None
    log_policy: Policy | None = None

    @classmethod
    def checked(
        cls,
        policy: Policy | None,
        system: str | None,
        metadata: Mapping[str, Any] | None,
        log_policy: Policy | None = None,
    ) -> "PendingSettings":
        """Raises `InvalidInput`."""
        check_policy(policy)
        system = None if system is None else clean_text(system, "the system prompt")
        cleaned = None if metadata is None else clean_object(metadata, "the metadata")
        return cls(policy, system, cleaned, log_policy)

    def record(self, draft: Draft) -> None:
        for kind, fields in self.changes(draft):
            draft.record(kind(**draft.stamp(), **fields))

    def changes(self, conversation: ConversationAt) -> list[tuple[type[e.Event], dict[str, Any]]]:
        """The events that it would take to give a conversation these settings."""
        found: list[tuple[type[e.Event], dict[str, Any]]] = []
        has_own = conversation.state.own_policy
        if self.policy and not (has_own and _is_recorded(self.policy, conversation)):
            found.append((e.PolicyChanged, {"policy": self.policy, "own": True}))
        elif self.log_policy and not (has_own or _is_recorded(self.log_policy, conversation)):
            found.append((e.PolicyChanged, {"policy": self.log_policy}))
        if self.system is not None and self.system != conversation.prompt:
            found.append((e.PromptChanged, {"text": self.system}))
        if self.metadata is not None and self.metadata != conversation.metadata:
            found.append((e.MetadataChanged, {"metadata": self.metadata}))
        return found


def set_prompt(draft: Draft, text: str | None) -> None:
    PendingSettings(system=text).record(draft)


def follow_prompt(draft: Draft, text: str | None) -> None:
    """`set_prompt` for a client, which may put the time into a long prompt on every call."""
    if text and len(text) >= _LONG_PROMPT_CHARS and draft.state.prompt and text != draft.prompt:
        base, _ = draft.prompt_events(draft.state.prompt)
        if patches := small_patches(base.text, text):
            draft.record(e.PromptPatched(**draft.stamp(), base=base.seq, patches=tuple(patches)))
    set_prompt(draft, text)


def _is_recorded(policy: Policy, conversation: ConversationAt) -> bool:
    """A setting that is given must be stored, even if today's default has the same value."""
    recorded = conversation.policy
    return vars(policy) == vars(recorded) and policy.model_fields_set <= recorded.model_fields_set
