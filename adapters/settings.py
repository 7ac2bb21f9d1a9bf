"""The YAML settings file. Operators' spellings are mapped here, at the edge, to one `Policy`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from turnlog.engine.model.errors import InvalidInput, LimitExceeded
from turnlog.engine.model.limits import as_path
from turnlog.engine.model.policy import DEFAULT_MAX_MESSAGES, Policy, suggest

KEYS = {
    "maxTokens": "max_tokens",
    "maxMessages": "max_messages",
    "compressionThreshold": "threshold",
    "preserveRecentMessages": "preserve_recent_messages",
    "cleaningStrategy": "strategy",
    "compressionStrategy": "compression",
    "preserveSystemPrompt": "preserve_system_prompt",
    "autoReloadSkills": "reload_skills",
    "globalSystemPrompt": "global_system_prompt",
    "globalPromptMode": "global_prompt_mode",
    "recall": "recall",
    "groupContextSharing": "group_context_sharing",
    "isolation.groupUserIsolation": "group_user_isolation",
    "isolation.privateIsolation": "private_isolation",
    "autoContext.enabled": "include_history",
    "autoContext.maxHistoryMessages": "max_history_messages",
    "autoContext.includeToolCalls": "include_tool_calls",
    "autoSummarize.enabled": "idle_summary",
    "autoSummarize.intervalMinutes": "idle_check_minutes",
    "autoSummarize.maxMessagesBefore": "idle_min_messages",
    "autoSummarize.minInactiveMinutes": "idle_minutes",
    "autoSummarize.retainMessagesAfterSummary": "idle_retain_messages",
    "autoSummarize.model": "summary_model",
    "autoSummarize.maxTokens": "summary_max_tokens",
    "autoSummarize.windowMessages": "summary_window_messages",
    "autoEnd.enabled": "auto_end",
    "autoEnd.maxRounds": "max_rounds",
    "autoEnd.notifyUser": "end_notify",
    "autoEnd.notifyMessage": "end_notice",
    "expireAfterMinutes": "expire_after_minutes",
}
_CHOICES = {
    "strategy": {name: name for name in ("auto", "sliding", "summarize", "truncate", "none")},
    "compression": {"summarize": "summarize", "truncate": "truncate", "sliding-window": "sliding"},
    "global_prompt_mode": {
        **{name: name for name in ("append", "prepend", "replace")},
        "override": "replace",
    },
}
_OWN_KEYS = ("db", "model", "embeddings", "endCommands", "statusCommands")
_MOST_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Settings:
    """The `context:` section as a policy (None if there is none), and the `turnlog:` section."""

    policy: Policy | None = None
    db: str | None = None
    model: str | None = None
    commands: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Keyword arguments for `Bot`."""
    embeddings: str | None = None


def load_settings(file: str | os.PathLike[str]) -> Settings:
    """Raises `InvalidInput`, which names the file and the key."""
    file = as_path(file, "the settings file")
    try:
        if Path(file).stat().st_size > _MOST_BYTES:
            raise LimitExceeded(f"it is over {_MOST_BYTES:,} bytes")
        document = yaml.load(Path(file).read_bytes(), _Loader) or {}
        if not isinstance(document, dict):
            raise InvalidInput("it must be a mapping, with settings under `context:`")
        sections = {_plain(name): value for name, value in document.items()}
        for name in document:
            if _plain(name) in _SPELLINGS and "context" not in sections:
                raise InvalidInput(f"{name} belongs under `context:`")
        policy = read_policy(sections["context"]) if "context" in sections else None
        return _with_own_section(policy, _mapping(sections.get("turnlog"), "turnlog"))
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}") from None
    except (InvalidInput, yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # YAML's own message quotes the file's lines
        problem = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else error
        raise InvalidInput(f"{file}: {' '.join(str(problem).split())}") from None


def read_policy(section: Any) -> Policy:
    """From the keys that go under `context:`."""
    given: dict[str, tuple[str, Any]] = {}
    for key, value in _flattened(_mapping(section, "context"), ""):
        name = _SPELLINGS.get(_plain(key))
        if name is None:
            raise InvalidInput(f"unknown key context.{key}{suggest(key, KEYS)}")
        value = _checked(key, name, value)
        if name in given and given[name][1] != value:
            raise InvalidInput(f"{given[name][0]} and {key} are one setting, with two values")
        given[name] = (key, value)
    fields = {name: value for name, (_, value) in given.items() if value is not None}
    if compression := fields.pop("compression", None):
        if fields.get("strategy", "auto") not in ("auto", compression):
            raise _contradiction(given, "strategy", "compression", "set cleaningStrategy: auto")
        fields["strategy"] = compression
    if fields.get("group_user_isolation") and fields.get("group_context_sharing"):
        raise _contradiction(given, "group_user_isolation", "group_context_sharing", "drop one")
    if fields.get("strategy") == "sliding":
        fields.setdefault("max_messages", DEFAULT_MAX_MESSAGES)
    return Policy(**fields)


def _contradiction(given: Mapping[str, tuple[str, Any]], a: str, b: str, fix: str) -> InvalidInput:
    first, second = (f"{given[name][0]}: {given[name][1]}" for name in (a, b))
    return InvalidInput(f"{first} contradicts {second}; {fix}")


def _checked(key: str, name: str, value: Any) -> Any:
    if choices := _CHOICES.get(name):
        word = str(value).strip().lower().replace("_", "-")
        if value not in (None, "") and word not in choices:
            raise InvalidInput(
                f"{key} cannot be {word[:40]!r}{suggest(word, choices)} "
                f"(one of {', '.join(choices)})"
            )
        return choices.get(word) if value else None
    default = Policy.model_fields[name].default
    if value is None or (default is None and str(value).lower() == "none"):
        return None
    if isinstance(value, bool) and not isinstance(default, bool):
        raise InvalidInput(f"{key} cannot be {str(value).lower()}")
    try:
        return getattr(Policy(**{name: value}), name)
    except InvalidInput as error:
        raise InvalidInput(str(error).replace(f"bad setting {name}", key)) from None


def _flattened(section: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        is_group = _plain(key) in _GROUPS and not prefix
        if is_group and isinstance(value, bool) and _plain(key) != "isolation":
            yield f"{key}.enabled", value
        elif is_group:
            yield from _flattened(_mapping(value, key), f"{key}.")
        elif isinstance(value, dict | list):
            yield f"{prefix}{key}", [None]  # not walked: aliases can make it huge
        else:
            yield f"{prefix}{key}", value


def _with_own_section(policy: Policy | None, section: Mapping[Any, Any]) -> Settings:
    own: dict[str, Any] = {}
    commands: dict[str, list[str]] = {}
    for key, value in section.items():
        name = _plain(key)
        if name not in map(_plain, _OWN_KEYS):
            raise InvalidInput(f"unknown key turnlog.{key}{suggest(str(key), _OWN_KEYS)}")
        words = value if isinstance(value, list) and name.endswith("commands") else [value]
        if not all(isinstance(word, str) for word in words):
            raise InvalidInput(f"turnlog.{key} must be text; put one that starts with # in quotes")
        if name.endswith("commands"):
            commands[name.replace("commands", "_commands")] = words
        else:
            own[name] = value
    return Settings(policy, commands=commands, **own)


def _mapping(value: Any, name: str) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise InvalidInput(f"{name} must hold keys with values")
    return value or {}


def _plain(key: Any) -> str:
    return str(key).strip().lower().replace("_", "").replace("-", "")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would let the second of two equal keys win in silence."""
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value != "<<":
                if key.value in seen:
                    raise InvalidInput(
                        f"line {key.start_mark.line + 1}: {key.value} is given twice"
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """What only looks like a date or a number is text, for its key's own check to refuse."""
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):
            if not isinstance(node, yaml.ScalarNode):
                raise
            return node.value


_SPELLINGS = {
    _plain(key): name
    for key, name in (*zip(Policy.model_fields, Policy.model_fields, strict=True), *KEYS.items())
}
_GROUPS = {_plain(key.partition(".")[0]) for key in KEYS if "." in key}
