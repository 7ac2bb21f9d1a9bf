"""What makes two wordings of a message the same message.

Formats and clients divide the assistant's words differently: one reply may be one message or
several items. So a run of the assistant's messages has one key.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import (
    FilePart,
    ImagePart,
    Opaque,
    ToolCall,
    ToolResult,
    parts_of,
    text_of,
)

_NUMBER = re.compile(r"\d+")
_MARK_OF_A_CUT = re.compile(r"\[[^\[\]]{0,80}\]|\.\.\.|…")


class MatchKey(NamedTuple):
    """A message without what clients change in sending it back: spacing, reasoning, fields.

    `ids` are those of its calls or its result, or its speaker. `rest` is its calls' arguments and
    its attachments.
    """

    role: str
    text: str
    ids: tuple[str, ...] = ()
    rest: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.text) + sum(map(len, self.ids)) + sum(map(len, self.rest))

    def is_cut_from(self, whole: "MatchKey") -> bool:
        """As when a client strips retrieved passages from a question, or thoughts from a reply."""
        if self == REFERENCE:
            return whole.role == "assistant"
        is_alike = (self.role, self.ids) == (whole.role, whole.ids) and bool(self.text or self.rest)
        return is_alike and self.text in whole.text and set(self.rest) <= set(whole.rest)

    def is_cut_with_marks(self, whole: "MatchKey") -> bool:
        """The same, with "..." or a note such as "[image omitted]" where the rest was."""
        *parts, last = map(str.strip, _MARK_OF_A_CUT.split(self.text))
        left = [self._replace(text=part) for part in (*parts, last) if part]
        if not left:  # only a note, which can stand for an attachment
            return bool(parts and whole.rest) and (self.role, self.ids) == (whole.role, whole.ids)
        return bool(parts) and all(part.is_cut_from(whole) for part in left)

    def is_same_step(self, other: "MatchKey") -> bool:
        """Whether both make the same calls, or answer the same one, whatever they say."""
        is_named = self.role != "user" and bool(self.ids) and all(self.ids)
        return is_named and (self.role, self.ids) == (other.role, other.ids)

    def differs_only_in_numbers(self, other: "MatchKey") -> bool:
        return _NUMBER.sub("", self.text) == _NUMBER.sub("", other.text) and self[2:] == other[2:]


REFERENCE = MatchKey("assistant", "", rest=("item_reference",))
"""A reply that the client only points to, since the provider holds it."""


def match_key(run: Sequence[MessageAdded | NewMessage]) -> MatchKey:
    """Of one message, or of several of the assistant's in a row."""
    role = run[0].role
    ids = [run[0].speaker] if role == "user" and run[0].speaker else []
    rest: list[str] = []
    has_reference = False
    for part in (part for message in run for part in parts_of(message.content)):
        match part:
            case ToolCall():
                ids += (part.id, part.name)
                rest.append(_normalized(part.arguments))
            case ToolResult():
                ids.append(part.call_id)
            case ImagePart():
                rest.append(part.url)
            case FilePart():
                rest.append(part.url or part.file_id or "")
            case Opaque() if role != "assistant":
                rest.append(part.data)
            case Opaque(name="item_reference"):
                has_reference = True
    text = "".join([text_of(message.content) for message in run])
    if has_reference and not (text or ids):
        return REFERENCE
    text = "".join(text.split()) if role == "assistant" else text.strip()
    return MatchKey(role, text, tuple(ids), tuple(rest))


def _normalized(arguments: str) -> str:
    """Clients parse the arguments, and write them out again."""
    try:
        return orjson.dumps(orjson.loads(arguments), option=orjson.OPT_SORT_KEYS).decode()
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return "".join(arguments.split()) or "{}"
