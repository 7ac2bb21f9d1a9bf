"""Lining a client's history up with the recorded one. It does no I/O.

The two are joined at the newest reply that they share. Before that anchor, a recorded message that
the client lacks was trimmed, and stays in the history. After it, such a message was edited or
regenerated away. With no shared reply there is no sign of either, and what was sent is added.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter

from turnlog.engine.align.keys import MatchKey
from turnlog.engine.align.known import Known

_KEY = attrgetter("key")


class Alignment:
    """`places` maps the index of each sent message that is recorded to its index in `known`.

    `anchor` is the index of the sent message where the two were joined (-1 for none), and `agreed`
    how many messages in a row, ending there, they have in common. It `is_exact` if the client sent
    all that is known, unchanged, before anything new.
    """

    def __init__(
        self,
        sent: list[MatchKey],
        known: Sequence[Known],
        first_question: int,
        follows_on: bool = False,
        resends: Callable[[], bool] = bool,
    ) -> None:
        """With `follows_on`, both lists start just after a reply that they are known to share.

        `resends` tells whether the client has been sending its history.
        """
        self._sent, self._known, self._first_question = sent, known, first_question
        self._follows_on, self._resends = follows_on, resends
        self._newest_reply = next(
            (n for n in reversed(range(len(sent))) if sent[n].role == "assistant"), -1
        )
        self.places: dict[int, int] = {}
        self.anchor, self.agreed = -1, 0
        self._edited: int | None = None
        self.is_exact = list(map(_KEY, known)) == sent[: len(known)]
        if follows_on:
            self._match_forwards(0, 0)
        elif self.is_exact:
            self.places = dict(enumerate(range(len(known))))
            replies = (n for n in reversed(self.places) if sent[n].role == "assistant")
            self.anchor = next(replies, -1)
            self.agreed = self.anchor + 1
        else:
            self._align()

    def _align(self) -> None:
        self.anchor, place, self.agreed = self._find_anchor()
        self._match_backwards(self.anchor, place)
        self._match_forwards(self.anchor + 1, place + 1)
        self._edited = self._undo_from_edit()

    def abandoned(self) -> Known | None:
        """The first recorded message of the branch that the client has left, if it left one."""
        if self._edited is not None:
            return self._known[self._edited]
        if self.is_exact or not (self.places or self._follows_on):
            return None
        later = self._known[max(self.places.values(), default=-1) + 1 :]
        goes_on = len(self._sent) - 1 not in self.places
        if goes_on and (all(found.may_be_skipped for found in later) or self._compacts(later)):
            return None
        return later[0] if later else None

    def _compacts(self, left_out: Sequence[Known]) -> bool:
        """A client that keeps only the user's words, and drops several replies, has summarised."""
        replies = sum(found.key.role == "assistant" for found in left_out)
        return self.anchor < 0 and not self._follows_on and replies > 1

    @cached_property
    def _alike(self) -> dict[MatchKey, list[int]]:
        alike: dict[MatchKey, list[int]] = defaultdict(list)
        for place, candidate in enumerate(self._known):
            alike[candidate.key].append(place)
        return alike

    def _find_anchor(self) -> tuple[int, int, int]:
        sent = self._sent
        # Replies first, because a new question may repeat an old one.
        for n in sorted(range(len(sent)), key=lambda n: (sent[n].role != "assistant", -n)):
            best, agreed = 0, 0
            for place in self._candidates(n):
                if agreed > min(n, place):
                    break
                if (length := self._agreement(n, place)) > agreed:
                    best, agreed = place, length
            # Some servers give every call the same id, so an old step alone shows nothing.
            agreeing = sent[n + 1 - agreed : n + 1]
            if any(key.role == "assistant" and self._is_known(key) for key in agreeing) or (
                agreed and sent[n].role == "assistant"
            ):
                return n, best, agreed
        return -1, self._start_of_retry() - 1, 0

    def _is_known(self, reply: MatchKey) -> bool:
        return reply in self._alike or not reply.ids

    def _candidates(self, n: int) -> Iterator[int]:
        """Newest first. The last message may have come back cut, and so be like none."""
        if self._known and self._is_cut(n, len(self._known) - 1):
            yield len(self._known) - 1
        yield from reversed(self._alike.get(self._sent[n], ()))

    def _agreement(self, n: int, place: int) -> int:
        length = 0
        while length <= n and place >= 0:
            if self._fits(n - length, place):
                length += 1
            elif not self._known[place].may_be_skipped:
                break
            place -= 1
        return length

    def _start_of_retry(self) -> int:
        """What a call with no reply in it may repeat: the first round, or what is unanswered."""
        known = self._known
        replied = next((n for n, found in enumerate(known) if _is_reply(found)), len(known))
        is_from_start = bool(known) and known[0].seq <= self._first_question
        if is_from_start and all(found.key.role != "user" for found in known[replied:]):
            return 0
        is_first_round = is_from_start and list(map(_KEY, known[:replied])) == self._sent
        if is_first_round and self._resends():
            return 0
        start = len(known)
        while start and (known[start - 1].key.role == "user" or known[start - 1].may_be_skipped):
            start -= 1
        return start

    def _fits(self, n: int, place: int) -> bool:
        return (
            self._sent[n] == self._known[place].key
            or self._is_cut(n, place)
            or self._is_old_step(n, place)
        )

    def _is_cut(self, n: int, place: int) -> bool:
        """The newest message never counts as cut: if that got shorter, the user edited it."""
        sent, whole = self._sent[n], self._known[place].key
        return n + 1 < len(self._sent) and (
            sent.is_cut_from(whole) or sent.is_cut_with_marks(whole)
        )

    def _is_old_step(self, n: int, place: int) -> bool:
        """Clients clear old calls and results. A result that is still to be answered is new."""
        is_old = n <= self._newest_reply and n + 1 < len(self._sent)
        return is_old and self._sent[n].is_same_step(self._known[place].key)

    def _match_backwards(self, anchor: int, place: int) -> None:
        taken: set[int] = set()
        for n in range(anchor, -1, -1):
            is_free = place >= 0 and place not in taken
            if is_free and (self._sent[n] == self._known[place].key or self._is_old_step(n, place)):
                found: int | None = place
            else:
                found = self._nearest_alike(self._sent[n], place, taken)
            if found is None and is_free and self._is_cut(n, place):
                found = place
            if found is not None:
                self.places[n] = found
                taken.add(found)
                place = min(place, found - 1)

    def _nearest_alike(self, key: MatchKey, place: int, taken: set[int]) -> int | None:
        """At or before `place`, else after it, where a message that the client inserted is."""
        alike = self._alike.get(key, ())
        split = bisect_left(alike, place + 1)
        if split:
            return alike[split - 1]
        return next((found for found in alike if found not in taken), None)

    def _match_forwards(self, n: int, start: int) -> None:
        taken = set(self.places.values())
        for place in range(start, len(self._known)):
            if n == len(self._sent):
                return
            if place in taken:
                continue
            if self._fits(n, place):
                self.places[n] = place
                n += 1
            elif not self._known[place].may_be_skipped:
                return

    def _undo_from_edit(self) -> int | None:
        """An old message that was reworded in place starts a new branch, as any edit does."""
        places, known, taken = self.places, self._known, set(self.places.values())
        for n in range(self.anchor):
            if n in places:
                continue
            if n:
                place = places.get(n - 1, len(known)) + 1
            else:
                is_untrimmed = places.get(1) == 1 and known[0].seq <= self._first_question
                place = 0 if is_untrimmed else len(known)
            if place >= len(known) or place in taken or not self._replaces(n, place):
                continue
            if self._changes_every_time(n, place):
                places[n] = place
            elif self._sent[n].role != "system":
                self.places = {m: at for m, at in places.items() if m < n and at < place}
                return place
        return None

    def _replaces(self, n: int, place: int) -> bool:
        """Whether what is new from `n` is as long as what it stands for, unlike a summary."""
        following = next(m for m in range(n, self.anchor + 1) if m in self.places)
        is_as_long = self.places[following] - place == following - n
        return is_as_long and self._sent[n].role == self._known[place].key.role

    def _changes_every_time(self, n: int, place: int) -> bool:
        """Whether a message differs in each call, as one with the time in it does. Taken for an
        edit, it would have all that follows it recorded again each time."""
        known = self._known[place]
        return bool(known.messages[0].replaces) or self._sent[n].differs_only_in_numbers(known.key)


def _is_reply(known: Known) -> bool:
    return known.key.role == "assistant" and not known.may_be_skipped
