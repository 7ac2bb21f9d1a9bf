"""Reasoning that a model writes at the start of its text, as `<think>…</think>`.

Open models do so wherever their server does not take it out for them. Where the server's own
prompt ends with the opening tag, only the closing one comes, too late for what was streamed.
"""

from dataclasses import replace
from typing import Literal

from turnlog.engine.model.parts import Part, Reasoning, TextPart
from turnlog.engine.request.ports import Completion, Delta

_OPENING, _CLOSING = "<think>", "</think>"


class ThinkTags:
    """It holds back what may turn out to be a tag. `is_past` once the rest is plain text."""

    def __init__(self) -> None:
        self._place: Literal["before", "inside", "after", "past"] = "before"
        self._held = ""

    @property
    def is_past(self) -> bool:
        return self._place == "past"

    @property
    def is_inside(self) -> bool:
        return self._place == "inside"

    def take(self, chunk: str) -> list[Delta]:
        text, self._held, deltas = self._held + chunk, "", list[Delta]()
        if self._place == "before":
            start = text.lstrip()
            if start.startswith(_OPENING):
                self._place, text = "inside", start.removeprefix(_OPENING)
            elif _OPENING.startswith(start):
                text, self._held = "", text
            else:
                self._place = "past"
        if self._place == "inside":
            thought, closed, text = text.partition(_CLOSING)
            if closed:
                self._place = "after"
            elif (tag := thought.rfind("<")) >= 0 and _CLOSING.startswith(thought[tag:]):
                thought, self._held = thought[:tag], thought[tag:]
            deltas.append(("reasoning", thought))
        if self._place == "after" and (text := text.lstrip()):
            self._place = "past"
        return [(kind, said) for kind, said in (*deltas, ("text", text)) if said]

    def finish(self) -> list[Delta]:
        held, self._held = self._held, ""
        return [("reasoning" if self._place == "inside" else "text", held)] if held else []


def without_think_tags(completion: Completion) -> Completion:
    parts: list[Part] = []
    tags = ThinkTags()
    for part in completion.parts:
        if isinstance(part, TextPart) and not tags.is_past:
            said = {"reasoning": "", "text": ""}
            opening = _OPENING if _is_unopened(part.text) else ""
            for kind, text in (*tags.take(opening + part.text), *tags.finish()):
                said[kind] += text
            parts += (
                [Reasoning(text=said["reasoning"].strip())] if said["reasoning"].strip() else []
            )
            parts += [TextPart(text=said["text"])] if said["text"] else []
        else:
            parts.append(part)
    is_cut_off = tags.is_inside and completion.reason == "stop"
    return replace(completion, parts=parts, reason="length" if is_cut_off else completion.reason)


def _is_unopened(text: str) -> bool:
    """A reply that talks about the tag has it inside a line, or as code."""
    thought, closed, rest = text.partition(_CLOSING + "\n")
    return (
        bool(closed and rest.strip()) and _OPENING not in thought and thought.count("```") % 2 == 0
    )
