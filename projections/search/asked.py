"""What a search asks for, and how well a text answers it."""

from datetime import datetime
from typing import NamedTuple, get_args

from turnlog.engine.model import events as e
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import MAX_NAME_CHARS, clean_text
from turnlog.engine.model.parts import Role
from turnlog.projections.text.terms import has_root, search_terms, terms
from turnlog.projections.text.words import plain, root

_SNIPPET_CHARS = 120
_CHARS_SCORED = 20_000
_SHARE_FOR_A_PART = 0.1


class Filters(NamedTuple):
    """`since` is the first moment, and `until` the one after the last."""

    user: str | None = None
    role: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def checked(self) -> "Filters":
        """Raises `InvalidInput`."""
        if self.role not in (None, *get_args(Role)):
            raise InvalidInput(f"a role is {', '.join(get_args(Role))}, not {self.role!r:.40}")
        for name, time in (("since", self.since), ("until", self.until)):
            if time is not None and not (isinstance(time, datetime) and time.tzinfo):
                raise InvalidInput(f"{name} must be a datetime with a zone, not {time!r:.60}")
        return self._replace(user=self.user and clean_text(self.user, "the user"))

    @property
    def reads_events(self) -> bool:
        return bool(self.role or self.since or self.until)

    def allow(self, event: e.Event) -> bool:
        if self.role and not (isinstance(event, e.MessageAdded) and event.role == self.role):
            return False
        is_early = self.since is not None and event.time < self.since
        return not is_early and (self.until is None or event.time < self.until)


class Query:
    """Its `terms` find whole words in any form, and its `prefixes` find parts of words too."""

    def __init__(self, text: str) -> None:
        """Raises `InvalidInput`."""
        text = clean_text(text, "the query")
        if len(text) > MAX_NAME_CHARS:
            raise InvalidInput(
                f"the query has {len(text):,} characters; the limit is {MAX_NAME_CHARS}"
            )
        words = search_terms(text)
        self._phrase, self.terms = plain(text).strip(), list(words)
        self._roots = {term: root(word) for term, word in words.items() if has_root(word)}
        self.prefixes = [f"{self._roots[term]}*" if term in self._roots else term for term in words]

    def words_in(self, text: str) -> int:
        """How many of its words the text has, whole or as a part."""
        bare = plain(text)
        missing = [term for term in self.terms if self._roots.get(term, "\0") not in bare]
        return len(self.terms) - len(set(missing) - terms(text) if missing else ())

    def score(self, text: str, is_whole: bool) -> float:
        """BM25's weighing of repeats against length, and more for the very phrase."""
        bare = plain(text[:_CHARS_SCORED])
        length = 0.25 + 0.75 * len(bare.encode()) / 200
        repeats = [max(bare.count(term), 1) for term in self.terms]
        score = sum(2.2 * n / (n + 1.2 * length) for n in repeats) / len(repeats)
        return round(
            (score + 2 * (self._phrase in bare)) * (1 if is_whole else _SHARE_FOR_A_PART), 3
        )

    def snippet(self, text: str) -> str:
        bare = plain(text)
        wanted = (self._phrase, *self.terms, *self._roots.values())
        place = next((place for place in map(bare.find, wanted) if place >= 0), 0)
        place += place - len(plain(text[:place])) if len(bare) != len(text) else 0  # for its marks
        start = max(min(place - _SNIPPET_CHARS // 3, len(text) - _SNIPPET_CHARS), 0)
        end = start + _SNIPPET_CHARS
        return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
