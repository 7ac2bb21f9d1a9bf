"""Recognising an intent, by rules or by asking the model."""

import json
import re
from collections.abc import Mapping

from turnlog.engine.turn.question import Intent, Question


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
