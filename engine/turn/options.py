"""The options of a turn and of `prepare`, as callers give them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict

from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import (
    check_kind,
    clean_json,
    clean_object,
    clean_text,
    whole_number,
)
from turnlog.engine.model.policy import suggest
from turnlog.engine.request.ports import Options
from turnlog.engine.turn.steps import Steps

if TYPE_CHECKING:
    from pydantic import BaseModel

    from turnlog.engine.request.ports import Model
    from turnlog.engine.turn import steps
    from turnlog.engine.turn.tools import Tool


Quote = int | Sequence[int] | None
_NO_OPTIONS = Options()


class QuestionOptions(TypedDict, total=False):
    quote: Quote
    speaker: str | None
    member: str | None
    metadata: Mapping[str, Any] | None
    key: str | None


class PrepareOptions(QuestionOptions, total=False):
    """`tools` are OpenAI-style schemas. `params`, such as a temperature, go into the body."""

    model: str | None
    tools: Sequence[Mapping[str, Any]] | None
    params: Mapping[str, Any] | None


class TurnOptions(TypedDict, total=False):
    """Given to `open` they hold for every turn; given to `ask` or `send`, for that one."""

    model: str | Model | None
    params: Mapping[str, Any]
    timeout: float | None
    retries: int
    keep_reasoning: bool
    tools: Sequence[Tool | Callable[..., Any]]
    max_steps: int
    schema: type[BaseModel] | None
    moderator: steps.Moderator | None
    refusal: str
    recognizer: steps.Recognizer | None
    handlers: Mapping[str, steps.Handler]
    prompt: steps.PromptBuilder | None
    retriever: steps.Retriever | None
    suggester: steps.Suggester | None


class SendOptions(TurnOptions, QuestionOptions, total=False):
    pass


def with_options(
    base: Steps, options: Mapping[str, Any], find_model: Callable[[str], Model]
) -> Steps:
    if not options:
        return base
    changes = dict(options)
    for name in changes.keys() - TurnOptions.__optional_keys__:
        if name == "system":
            raise InvalidInput("the system prompt is set by `conversation` or `configure`")
        raise InvalidInput(f"unknown option {name!r}{suggest(name, TurnOptions.__optional_keys__)}")
    _check_kinds(changes)
    if isinstance(changes.get("model"), str):
        changes["model"] = find_model(changes["model"])
    if "params" in changes:
        params = clean_object(changes["params"], "the parameters")
        if "stream" in params:
            raise InvalidInput("a turn always streams; `ask` waits for the whole reply")
        changes["params"] = {**base.params, **params}
    if "refusal" in changes:
        changes["refusal"] = clean_text(changes["refusal"], "the refusal")
    if "tools" in changes:
        changes["tools"] = _tools(changes["tools"])
    changed = replace(base, **changes)
    if not ((changed.timeout is None or changed.timeout > 0) and changed.max_steps > 0):
        raise InvalidInput("timeout and max_steps must be above 0")
    return (
        replace(changed, model=changed.model.taking(changed.params)) if changed.model else changed
    )


def _check_kinds(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name in ("moderator", "recognizer", "prompt", "retriever", "suggester"):
            wanted, fits = "a function", value is None or callable(value)
        elif name in ("timeout", "retries", "max_steps"):
            wanted, fits = (
                "a number",
                isinstance(value, int | float) or (name, value) == ("timeout", None),
            )
        elif name == "tools":
            wanted, fits = "a list", isinstance(value, list | tuple)
        elif name == "model":
            wanted = "a name such as openai:NAME, or what `find_model` returns"
            fits = value is None or isinstance(value, str) or hasattr(value, "taking")
        elif name == "handlers":
            wanted = "a mapping from intents to functions"
            fits = isinstance(value, Mapping) and all(map(callable, value.values()))
        elif name == "schema":
            wanted, fits = "a pydantic model", value is None or hasattr(value, "model_json_schema")
        else:
            continue
        if not fits:
            raise InvalidInput(f"{name} must be {wanted}, not {type(value).__name__}")


def _tools(given: Sequence[Any]) -> list[Tool]:
    from turnlog.engine.turn.tools import Tool

    if not all(isinstance(tool, Tool) or callable(tool) for tool in given):
        raise InvalidInput("a turn's tools must be functions; `prepare` takes bare schemas")
    tools = [tool if isinstance(tool, Tool) else Tool(tool) for tool in given]
    if len({tool.name for tool in tools}) < len(tools):
        raise InvalidInput("two tools have the same name")
    return tools


def quoted(quote: Quote) -> Sequence[int]:
    if quote is None:
        return ()
    seqs = quote if isinstance(quote, list | tuple) else [quote]
    return list(dict.fromkeys(whole_number(seq, "a quote") for seq in seqs))


def prepare_options(given: PrepareOptions) -> Options:
    if not given:
        return _NO_OPTIONS
    for name in given.keys() - PrepareOptions.__optional_keys__:
        raise InvalidInput(f"unknown option {name!r}; a model's own go in params={{...}}")
    check_kind(given.get("model"), str | None, "model", "a name")
    tools = clean_json(given.get("tools") or [], "the tools")
    return Options(tools, clean_object(given.get("params") or {}, "the parameters"))
