"""A suggester that asks the turn's model."""

import re

from turnlog.engine.turn.question import Question


async def suggest_follow_ups(question: Question) -> list[str]:
    """Up to three questions that the user might ask next, from the turn's model."""
    answer = await question.ask_model(
        "suggestions",
        "Write three short questions that the user might ask next, in their language, "
        "one to a line, and nothing else.",
    )
    lines = (re.sub(r"^\s*(?:[-*•]|\d+[.、)])\s*", "", line).strip() for line in answer.split("\n"))
    return [line for line in lines if line][:3]
