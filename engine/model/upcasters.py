"""Reading an event that was stored in an earlier version of its shape.

An upcaster turns the stored fields of one version into those of the next. The stored bytes never
change, so every hash and every recipe still holds.
"""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

_POLICY_DEFAULTS_IN_VERSION_1: Fields = {
    "max_tokens": 16_000,
    "max_messages": None,
    "strategy": "auto",
    "threshold": 0.8,
    "preserve_recent_messages": 4,
    "preserve_system_prompt": True,
    "reload_skills": True,
    "global_system_prompt": "",
    "global_prompt_mode": "append",
    "recall": True,
    "group_context_sharing": True,
    "group_user_isolation": False,
    "private_isolation": True,
    "include_history": True,
    "max_history_messages": None,
    "include_tool_calls": True,
    "summary_model": "",
    "summary_max_tokens": 400,
    "summary_window_messages": 80,
    "idle_summary": False,
    "idle_check_minutes": 10,
    "idle_min_messages": 60,
    "idle_minutes": 30,
    "idle_retain_messages": 0,
    "auto_end": False,
    "max_rounds": 50,
    "end_notify": True,
    "end_notice": "",
    "expire_after_minutes": None,
}


def _spell_out_policy(fields: Fields) -> Fields:
    """Version 1 left out every setting that had its default, whether or not it was given."""
    if "policy" not in fields:  # it was erased
        return fields
    return {**fields, "policy": {**_POLICY_DEFAULTS_IN_VERSION_1, **fields["policy"]}}


UPCASTERS: dict[tuple[str, int], Callable[[Fields], Fields]] = {
    ("policy.changed", 1): _spell_out_policy,
}
"""By the event's type, and the version that each one reads."""
