"""Chat Completions' parameters under their names in Responses, so that a program works in both."""

from collections.abc import Mapping
from typing import Any

ONLY_IN_CHAT = frozenset(
    {"stop", "seed", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"}
    | {"audio", "modalities", "prediction", "web_search_options", "functions", "function_call"}
)
_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
_NESTED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}
_LEAST_OUTPUT_TOKENS = 16


def from_chat_params(params: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {name: value for name, value in params.items() if name not in (*_RENAMED, *_NESTED)}
    renamed.pop("stream_options", None)  # usage always comes
    if "tool_choice" in renamed:
        renamed["tool_choice"] = flattened(renamed["tool_choice"])
    for name, value in params.items():
        if name in _RENAMED and isinstance(value, int):
            renamed.setdefault(_RENAMED[name], max(value, _LEAST_OUTPUT_TOKENS))
        elif name in _NESTED and value is not None:
            outer, inner = _NESTED[name]
            renamed[outer] = {inner: _not_strict(flattened(value)), **(renamed.get(outer) or {})}
    return renamed


def flattened(value: Any) -> Any:
    """`{"type": "x", "x": {...}}` becomes `{"type": "x", ...}`."""
    if isinstance(value, Mapping) and isinstance(inner := value.get(value.get("type")), Mapping):
        return {"type": value["type"], **inner}
    return value


def _not_strict(value: Any) -> Any:
    """Unless it says so, as in Chat Completions."""
    return {"strict": False, **value} if isinstance(value, dict) and "schema" in value else value
