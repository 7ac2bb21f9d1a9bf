"""How a conversation's context is built: one field per idea."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from turnlog.engine.model.errors import InvalidInput, first_problem
from turnlog.engine.model.limits import check_kind, clean_text
from turnlog.engine.model.parts import Frozen

DEFAULT_MAX_MESSAGES = 20


class Policy(Frozen):
    """Context settings; docs/settings.md explains each. None removes anything from the log.

    Raises `InvalidInput` for an unknown name or a bad value.
    """

    model_config = ConfigDict(extra="forbid")

    max_tokens: int = Field(default=16_000, ge=0)
    max_messages: int | None = Field(default=None, ge=1)
    strategy: Literal["auto", "summarize", "truncate", "sliding", "none"] = "auto"
    threshold: float = Field(default=0.8, gt=0, le=1)
    preserve_recent_messages: int = Field(default=4, ge=0)
    preserve_system_prompt: bool = True
    reload_skills: bool = True
    global_system_prompt: str = ""
    global_prompt_mode: Literal["append", "prepend", "replace"] = "append"
    recall: bool = True

    group_context_sharing: bool = True
    group_user_isolation: bool = False
    private_isolation: bool = True

    include_history: bool = True
    max_history_messages: int | None = Field(default=None, ge=0)
    include_tool_calls: bool = True

    summary_model: str = ""
    summary_max_tokens: int = Field(default=400, ge=1)
    summary_window_messages: int = Field(default=80, ge=1)

    idle_summary: bool = False
    idle_check_minutes: float = Field(default=10, gt=0)
    idle_min_messages: int = Field(default=60, ge=0)
    idle_minutes: float = Field(default=30, ge=0)
    idle_retain_messages: int = Field(default=0, ge=0)

    auto_end: bool = False
    max_rounds: int = Field(default=50, ge=1)
    end_notify: bool = True
    end_notice: str = ""
    expire_after_minutes: float | None = Field(default=None, gt=0)

    if not TYPE_CHECKING:  # type checkers keep the signature that the fields give

        def __init__(self, /, **settings: Any) -> None:
            for name in settings.keys() - _NAMES:
                raise InvalidInput(f"unknown setting {name!r}{suggest(name, _NAMES)}")
            try:
                texts = {n: clean_text(v, n) for n, v in settings.items() if isinstance(v, str)}
                super().__init__(**settings | texts)
            except ValidationError as error:
                raise InvalidInput(f"bad setting {first_problem(error)}") from None

    @property
    def needs_upkeep(self) -> bool:
        return self.idle_summary or self.expire_after_minutes is not None

    @property
    def notice_at_end(self) -> str | None:
        """What to tell the user when `auto_end` has ended a conversation."""
        if not self.end_notify:
            return None
        return self.end_notice or (
            f"This conversation has reached {self.max_rounds} rounds and has ended. "
            "Your next message starts a new one."
        )

    @property
    def message_limit(self) -> int | None:
        """The number of messages that the strategy goes by, if it goes by one."""
        if not self.max_tokens:
            return self.max_messages or DEFAULT_MAX_MESSAGES
        return self.max_messages if self.strategy == "sliding" else None


_NAMES = frozenset(Policy.model_fields)


def check_policy(policy: object) -> None:
    check_kind(policy, Policy | None, "policy", "a turnlog.Policy")


def suggest(word: str, valid: Iterable[str]) -> str:
    """The end of an error message that offers the nearest valid word."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, sorted(valid), n=1, cutoff=0.3)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
