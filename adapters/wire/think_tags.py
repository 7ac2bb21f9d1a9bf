"""Reasoning that a model writes at the start of its text, as `<think>…</think>`.

Open models do so wherever their server does not take it out for them.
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
            for kind, text in (*tags.take(part.text), *tags.finish()):
                said[kind] += text
            parts += (
                [Reasoning(text=said["reasoning"].strip())] if said["reasoning"].strip() else []
            )
            parts += [TextPart(text=said["text"])] if said["text"] else []
        else:
            parts.append(part)
    return replace(completion, parts=parts)
