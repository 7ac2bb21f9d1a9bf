"""A text as a few changes to another."""

import re
from collections.abc import Sequence
from itertools import accumulate

Patch = tuple[int, int, str]
"""The start and end of a stretch of the old text, and what stands there now."""

_SENTENCE = re.compile(r"[^\n.。]*[\n.。]+|[^\n.。]+")
_END_OF_A_WORD = re.compile(r"[!-~]+\Z")
_LONGEST_WORD = 64
_MOST_SENTENCES = 2_000
_SHARE_OF_A_SMALL_CHANGE = 0.3
_CHARS_A_PATCH_COSTS = 4


def small_patches(old: str, new: str) -> list[Patch] | None:
    """What turns one text into the other, or None if they are not mostly the same."""
    start = _shared_words(old, new)
    end = _shared_words(old[start:][::-1], new[start:][::-1])
    patches = _by_sentences(old[start : len(old) - end], new[start : len(new) - end], start)
    changed = sum(
        max(last - first, len(text), _CHARS_A_PATCH_COSTS) for first, last, text in patches
    )
    return patches if changed <= _SHARE_OF_A_SMALL_CHANGE * max(len(old), len(new)) else None


def patched(old: str, patches: Sequence[Patch]) -> str:
    stretches: list[str] = []
    done = 0
    for start, end, text in patches:
        stretches += (old[done:start], text)
        done = end
    return "".join(stretches) + old[done:]


def shared_length(a: str, b: str, a_start: int = 0, b_start: int = 0) -> int:
    """For how long two texts go on alike. It compares slices, which is far quicker than a loop."""
    most = min(len(a) - a_start, len(b) - b_start)
    length, step = 0, 16
    while step:
        size = min(step, most - length)
        if size and a.startswith(b[b_start + length : b_start + length + size], a_start + length):
            length, step = length + size, 2 * step
        else:
            step = size // 2
    return length


def _shared_words(a: str, b: str) -> int:
    """A patch holds whole words, so that erasing it leaves no part of a name or a number."""
    length = shared_length(a, b)
    begun = _END_OF_A_WORD.search(a, max(length - _LONGEST_WORD, 0), length)
    return begun.start() if begun else length


def _by_sentences(old: str, new: str, offset: int) -> list[Patch]:
    from difflib import SequenceMatcher

    before, after = _SENTENCE.findall(old), _SENTENCE.findall(new)
    if len(before) + len(after) > _MOST_SENTENCES:  # matching them takes quadratic time
        return [(offset, offset + len(old), new)]
    starts = list(accumulate(map(len, before), initial=offset))
    return [
        (starts[first], starts[last], "".join(after[new_first:new_last]))
        for kind, first, last, new_first, new_last in SequenceMatcher(
            None, before, after
        ).get_opcodes()
        if kind != "equal"
    ]
