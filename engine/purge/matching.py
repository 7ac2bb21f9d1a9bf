"""Finding a text wherever it is stored, whatever its case or width."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from turnlog.engine.log import codec
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.lineage import Lineage, read_start
from turnlog.engine.log.store import LogRow, Store
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent
from turnlog.engine.model.state import State
from turnlog.engine.model.texts import fold, stored_texts
from turnlog.engine.purge.choice import ByScanning

_ENCODED = re.compile(r"\\u[0-9a-f]{4}|zlib:|data:(?!image/)[^,]{0,200};base64,|\"type\":\"file\"")


class _Progress(NamedTuple):
    """The end of what a running reply has saved."""

    seq: int
    request: int
    tail: str


class Matching(ByScanning):
    def __init__(self, store: Store, text: str) -> None:
        super().__init__(store)
        self.text, self._folded = text, fold(text)
        # JSON stores letters and digits as they are, so a row without these cannot match.
        self._longest_word = max(re.findall(r"\w+", self._folded), key=len, default="")
        self._saved: dict[str, _Progress] = {}

    def forbids(self, text: str) -> bool:
        return self._folded in fold(text)

    def look_at(self, row: LogRow) -> Iterable[int]:
        stored = fold(row.data.decode(errors="replace"))
        is_a_part = row.type in (e.ReplyProgressed.type, e.PromptPatched.type)
        if not (is_a_part or self._longest_word in stored or _ENCODED.search(stored)):
            return ()
        try:
            event = codec.decode(row.row, row.stream)
        except DamagedEvent:
            return [row.seq] if self._folded in stored else ()
        if isinstance(event, e.ReplyProgressed):
            return self._look_at_progress(row.stream, event)
        if isinstance(event, e.PromptPatched):
            return self._look_at_prompt(row.stream, event)
        return [row.seq] if any(self.forbids(text) for _, text in stored_texts(event)) else ()

    def _look_at_prompt(self, stream: str, patch: e.PromptPatched) -> Iterable[int]:
        """The text may stand across the edge of a change."""
        with suppress(DamagedEvent):
            lineage = Lineage(self.store, stream, read_start(self.store, stream))
            prompt = ConversationAt(lineage, State(patch.seq)).prompt_of(patch.seq)
            return [patch.seq] if self.forbids(prompt) else ()
        return [patch.seq]

    def _look_at_progress(self, stream: str, progress: e.ReplyProgressed) -> Iterable[int]:
        """A reply is saved as it comes, so the text can be split between two events."""
        if not progress.text:
            return ()
        earlier = self._saved.get(stream)
        if earlier and earlier.request != progress.request:
            earlier = None
        text = (earlier.tail if earlier else "") + fold(progress.text)
        self._saved[stream] = _Progress(progress.seq, progress.request, text[-len(self._folded) :])
        if self._folded not in text:
            return ()
        return [earlier.seq, progress.seq] if earlier else [progress.seq]
