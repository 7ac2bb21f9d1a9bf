"""Tools with which a model can look through its own conversation."""

import json

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.turn.question import Question

_LONGEST_LINE = 2_000
_LONGEST_ALONE = 12_000


def search_record(query: str, question: Question) -> str:
    """Search all earlier messages of this conversation, also those no longer in view."""
    return "\n".join(map(_line, question.search(query))) or "Nothing matches."


def read_record(first: int, question: Question, count: int = 10, skip: int = 0) -> str:
    """Read this conversation's messages, from the one numbered `first`. At most 20 at a time.

    Long ones are cut. Read one alone for more of it, and `skip` characters to read on.
    """
    messages = question.read(first, count)
    chars = _LONGEST_ALONE if len(messages) == 1 else _LONGEST_LINE
    return "\n".join(_line(m, max(skip, 0), chars) for m in messages) or "There are none."


def _line(message: MessageAdded, skip: int = 0, chars: int = _LONGEST_LINE) -> str:
    calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
    text = "\n".join(filter(None, [message.text, *calls]))
    said = json.dumps(
        [message.speaker or message.role, text[skip : skip + chars]], ensure_ascii=False
    )
    more = f" (cut at {skip + chars} of {len(text)} characters)" if len(text) > skip + chars else ""
    return f"#{message.seq} {message.time.date()} {said}{more}"
