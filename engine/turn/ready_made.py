"""Steps that are ready to use: recognisers, a suggester, and tools for reading the record."""

import json
import re
from collections.abc import Mapping
from itertools import islice

from turnlog.engine.events import MessageAdded
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.parts import ToolResult
from turnlog.engine.turn.steps import Intent, Question

_LONGEST_LINE = 2_000


class RuleRecognizer:
    """The first intent whose pattern is found, in any case. Named groups are its details."""

    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._patterns = {name: re.compile(text, re.IGNORECASE) for name, text in patterns.items()}

    async def __call__(self, question: Question) -> Intent | None:
        for name, pattern in self._patterns.items():
            if match := pattern.search(question.text):
                return Intent(name, match.groupdict())
        return None


class ModelRecognizer:
    """Asks the turn's model which of the described intents a question has, if any."""

    def __init__(self, descriptions: Mapping[str, str]) -> None:
        self._descriptions = descriptions

    async def __call__(self, question: Question) -> Intent | None:
        listing = "\n".join(f"{name}: {text}" for name, text in self._descriptions.items())
        answer = await question.ask_model(
            "intent",
            f"Classify the user's message. The intents are:\n{listing}\n"
            'Reply with JSON alone: {"intent": a name or null, "details": {any values it gives}}',
        )
        try:
            found = json.loads(answer[answer.find("{") : answer.rfind("}") + 1])
        except ValueError:
            return None
        name, details = found.get("intent"), found.get("details")
        if not isinstance(name, str) or name not in self._descriptions:
            return None
        return Intent(name, details if isinstance(details, dict) else {})


async def suggest_follow_ups(question: Question) -> list[str]:
    """Up to three questions that the user might ask next, from the turn's model."""
    answer = await question.ask_model(
        "suggestions",
        "Write three short questions that the user might ask next, in their language, "
        "one to a line, and nothing else.",
    )
    lines = (re.sub(r"^\s*(?:[-*•]|\d+[.、)])\s*", "", line).strip() for line in answer.split("\n"))
    return [line for line in lines if line][:3]


def search_record(query: str, question: Question) -> str:
    """Search all earlier messages of this conversation, also those no longer in view."""
    found = question.contexts.search(question.head, query, question.message.member)
    return "\n".join(map(_line, found)) or "Nothing matches."


def read_record(first: int, question: Question, count: int = 10) -> str:
    """Read this conversation's messages, from the one numbered `first`. At most 20 at a time."""
    head, asking = question.head, question.message
    shared = head.policy.group_context_sharing
    earlier = visible_messages(head, max(first, head.state.cleared, 1) - 1, asking.seq - 1, page=32)
    allowed = (m for m in earlier if m.usable and (shared or m.member == asking.member))
    return "\n".join(map(_line, islice(allowed, min(max(count, 1), 20)))) or "There are none."


def _line(message: MessageAdded) -> str:
    said = json.dumps(
        [message.speaker or message.role, message.text[:_LONGEST_LINE]], ensure_ascii=False
    )
    return f"#{message.seq} {message.time.date()} {said}"


def repeated_in(result: ToolResult) -> tuple[int, ...]:
    """The messages that a record tool's result repeats, which must leave it when they go."""
    if result.name not in (search_record.__name__, read_record.__name__):
        return ()
    return tuple(map(int, re.findall(r"(?m)^#(\d+) ", result.text)))
