"""Python functions that a model may call."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import ConfigDict, PydanticUserError, ValidationError, create_model
from pydantic_core import to_jsonable_python

from turnlog.engine.model.errors import InvalidInput, first_problem
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import ToolCall, ToolResult
from turnlog.engine.turn.calling import run_step
from turnlog.engine.turn.question import Question


class Tool:
    """A function's signature gives the schema, and its docstring the description.

    A parameter annotated `Question` is filled by the turn and hidden from the model.
    """

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, description: str | None = None
    ) -> None:
        self.function, self.name = function, name or getattr(function, "__name__", "")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InvalidInput(f"a tool cannot be named {self.name!r}; use Tool(function, name)")
        self._injected: list[str] = []
        try:
            self._arguments = create_model(
                self.name, __config__=ConfigDict(extra="forbid"), **self._fields()
            )
            parameters = self._arguments.model_json_schema()
        except (PydanticUserError, NameError) as error:
            problem = str(error).partition("\n")[0]
            raise InvalidInput(f"the tool {self.name} has no schema: {problem}") from None
        del parameters["title"]
        for schema in parameters["properties"].values():
            schema.pop("title", None)
        self.schema = {
            "type": "function",
            "function": {
                "name": self.name,
                "description": description or inspect.getdoc(function) or "",
                "parameters": parameters,
            },
        }

    def _fields(self) -> dict[str, Any]:
        fields = {}
        bound = getattr(self.function, "keywords", ())  # what a `partial` has fixed
        for name, parameter in inspect.signature(self.function, eval_str=True).parameters.items():
            hint = Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind is parameter.POSITIONAL_ONLY or name.startswith("_"):
                raise InvalidInput(f"a model cannot pass {name!r} to the tool {self.name} by name")
            if hint is Question:
                self._injected.append(name)
            elif name not in bound and parameter.kind not in (
                parameter.VAR_POSITIONAL,
                parameter.VAR_KEYWORD,
            ):
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[name] = (hint, default)
        return fields

    async def run(self, arguments: str, question: Question) -> str:
        try:
            given = dict(self._arguments.model_validate_json(arguments.strip() or "{}"))
        except ValidationError as error:
            raise InvalidInput(f"bad arguments: {first_problem(error)}") from None
        result = await run_step(self.function, **given, **dict.fromkeys(self._injected, question))
        text = result if isinstance(result, str) else _as_json(result)
        return clean_text(text, "the tool's result")


def _as_json(value: Any) -> str:
    plain = to_jsonable_python(value, fallback=str)
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


async def answer_call(call: ToolCall, tools: Mapping[str, Tool], question: Question) -> NewMessage:
    """A tool's error goes back to the model, which may do better."""
    question = replace(question, repeated=[])
    outcome: Literal["ok", "error"] = "ok"
    try:
        if call.name not in tools:
            raise InvalidInput(f"there is no such tool; there are {', '.join(tools)}")
        text = await tools[call.name].run(call.arguments, question)
    except Exception as error:
        text, outcome = clean_text(f"{type(error).__name__}: {error}"[:10_000]), "error"
    result = ToolResult(call_id=call.id, name=call.name, text=text, outcome=outcome)
    return NewMessage.of("tool", (result,), quotes=tuple(dict.fromkeys(question.repeated)))
