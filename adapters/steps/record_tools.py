"""Tools with which a model can look through its own conversation."""

import json

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.turn.question import Question

_LONGEST_LINE = 2_000


def search_record(query: str, question: Question) -> str:
    """Search all earlier messages of this conversation, also those no longer in view."""
    return "\n".join(map(_line, question.search(query))) or "Nothing matches."


def read_record(first: int, question: Question, count: int = 10) -> str:
    """Read this conversation's messages, from the one numbered `first`. At most 20 at a time."""
    return "\n".join(map(_line, question.read(first, count))) or "There are none."


def _line(message: MessageAdded) -> str:
    said = json.dumps(
        [message.speaker or message.role, message.text[:_LONGEST_LINE]], ensure_ascii=False
    )
    return f"#{message.seq} {message.time.date()} {said}"
