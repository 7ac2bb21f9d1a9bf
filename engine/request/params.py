"""Which of a turn's parameters also go with a side task, such as a summary.

A side task sends the same text, so whatever says where that may go or be kept must go with it.
Providers keep adding such parameters, so we list the ones to leave out.
"""

from collections.abc import Mapping
from typing import Any

_SHAPING_THE_REPLY = frozenset(
    {"max_tokens", "max_completion_tokens", "max_output_tokens", "stop", "stop_sequences", "n"}
    | {"response_format", "text", "output_config", "output_format", "prediction", "logit_bias"}
    | {"grammar", "json_schema", "structured_outputs", "modalities", "audio", "web_search_options"}
    | {"tool_choice", "parallel_tool_calls", "max_tool_calls", "functions", "function_call"}
    | {"stream", "stream_options", "previous_response_id", "conversation", "mcp_servers"}
)
_SUITING_ONE_MODEL = frozenset(
    {"temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "verbosity"}
    | {"reasoning", "reasoning_effort", "thinking", "logprobs", "top_logprobs"}
)


def side_params(params: Mapping[str, Any], is_same_model: bool = True) -> dict[str, Any]:
    left_out = _SHAPING_THE_REPLY if is_same_model else _SHAPING_THE_REPLY | _SUITING_ONE_MODEL
    return {name: value for name, value in params.items() if name not in left_out}


def provider_of(model: str | None) -> str:
    """`openai`, for `openai:NAME` and for `openai-responses:NAME`."""
    return (model or "").partition(":")[0].partition("-")[0]
