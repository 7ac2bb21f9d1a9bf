"""What makes two wordings of a message the same message."""

from typing import NamedTuple

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.parts import (
    Content,
    FilePart,
    ImagePart,
    Opaque,
    ToolCall,
    ToolResult,
    text_of,
)


class MatchKey(NamedTuple):
    """A message without what clients change in sending it back: spacing, reasoning, fields."""

    role: str
    text: str
    rest: tuple[str, ...] = ()

    def is_cut_from(self, whole: "MatchKey") -> bool:
        """As when a client strips retrieved passages from a question, or thoughts from a reply."""
        is_alike = (self.role, self.rest) == (whole.role, whole.rest)
        return is_alike and bool(self.text or self.rest) and self.text in whole.text


def match_key(message: MessageAdded) -> MatchKey:
    return key_of(message.role, message.content, message.speaker)


def key_of(role: str, content: Content, speaker: str | None) -> MatchKey:
    rest = [speaker] if speaker and role == "user" else []
    for part in () if isinstance(content, str) else content:
        match part:
            case ToolCall():  # clients parse the arguments, and write them out again
                rest += (part.id, part.name, "".join(part.arguments.split()) or "{}")
            case ToolResult():
                rest.append(part.call_id)
            case ImagePart():
                rest.append(part.url)
            case FilePart():
                rest.append(part.url or part.file_id or "")
            case Opaque() if role != "assistant":
                rest.append(part.data)
    return MatchKey(role, text_of(content).strip(), tuple(rest))
