"""Retrieved knowledge: as many passages as fit a third of the budget, best first and each whole."""

from collections.abc import Sequence
from typing import NamedTuple

from turnlog.engine.model.events import TurnGuided
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.rules.budget import size

_SHARE = 3


class Passages(NamedTuple):
    """`numbers` says which of those retrieved are in the `text`."""

    text: Text = Text()
    numbers: Sequence[int] = ()
    tokens: int = 0


def passages_within(guidance: TurnGuided, room: int, capacity: int, count: Counter) -> Passages:
    room = min(room, capacity // _SHARE)
    chosen: list[Text] = []
    fitted = Passages()
    for n, passage in enumerate(guidance.passages):
        id, title, body = (
            Text.cite(guidance.seq, f"passages.{n}.{field}", getattr(passage, field))
            for field in ("id", "title", "text")
        )
        worded = Text("[", id, "] ", title, "\n", body)
        text = wording.quoted("passages", Text.join("\n\n", [*chosen, worded]))
        if (tokens := size(text, count)) <= room:
            chosen.append(worded)
            fitted = Passages(text, [*fitted.numbers, n], tokens)
    return fitted
