"""One word as index terms: without its marks, stemmed, and in its parts."""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

from turnlog.engine.model.patches import shared_length
from turnlog.engine.model.texts import fold

_LONGEST_TERM = 40
_LONGEST_ROOT = 12
_SHORTEST_ROOT = 4
_SHORTEST_COMPOUND = 10
# Accents, and the vowel signs of Hebrew and Arabic. In Indic scripts and Thai, marks are letters.
_MARKS = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670]")
_PLAIN_LETTERS = str.maketrans(dict(zip("ıđðłøħæœ", [*"iddloh", "ae", "oe"], strict=True)))
_LANGUAGE_OF_SCRIPT = {
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "ARMENIAN": "armenian",
    "TAMIL": "tamil",
}
_IN_LATIN_SCRIPT = ("german", "spanish", "french", "portuguese", "italian", "swedish", "turkish")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_HUMP = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]{2}")
_NUMBER = re.compile(r"[a-z]{0,8}\d{3,24}[a-z]{0,4}")
# What a stemmer cannot see. People tell things in the past, and ask about them with "did".
_IRREGULAR_FORMS = """
ate:eat began:begin bought:buy broke:break brought:bring built:build came:come caught:catch
children:child chose:choose drew:draw drove:drive felt:feel flew:fly found:find gave:give
given:give gone:go grew:grow heard:hear kept:keep lost:lose made:make met:meet paid:pay ran:run
said:say sang:sing saw:see seen:see sent:send sold:sell spent:spend spoke:speak taken:take
taught:teach thought:think told:tell took:take went:go won:win wore:wear written:write wrote:write
"""
_IRREGULAR = dict(pair.split(":") for pair in _IRREGULAR_FORMS.split())

_stemmers = threading.local()  # a stemmer is not safe to share between threads


def plain(text: str) -> str:
    """Without differences of case, width or marks."""
    return text.lower() if text.isascii() else _without_marks(fold(text))


def _without_marks(text: str) -> str:
    bare = _MARKS.sub("", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


@lru_cache(100_000)
def stem(word: str) -> str:
    """By its script's language. A word alone does not tell which of many the Latin one is."""
    bare = plain(word[:_LONGEST_TERM])
    script = "" if bare.isascii() else unicodedata.name(bare[0], "").partition(" ")[0]
    if language := _LANGUAGE_OF_SCRIPT.get(script):
        # Russian endings have a letter with a mark.
        given = fold(word[:_LONGEST_TERM]).replace("\u0301", "") if script == "CYRILLIC" else bare
        return _without_marks(_stemmed(given, language)) or bare
    return _stemmed(_IRREGULAR.get(bare, bare), "english") or word


def _stemmed(word: str, language: str) -> str:
    made = vars(_stemmers)
    if language not in made:
        made[language] = Stemmer.Stemmer(language, 0)
    return str(made[language].stemWord(word))


@lru_cache(100_000)
def stems(word: str) -> tuple[str, ...]:
    """Its own and, of a name such as loadInvoiceTotals, each part's."""
    parts = _PART.findall(word) if len(word) <= _LONGEST_TERM and _HUMP.search(word) else []
    return stem(word), *(stem(part) for part in parts if len(part) > 2)


@lru_cache(100_000)
def endings(word: str) -> tuple[str, ...]:
    """Of a long word or number, so that a search by prefix finds its middle too.

    Each has a mark after it, so that it is never taken for a whole word.
    """
    bare = plain(word)
    if _NUMBER.fullmatch(bare) and len(bare) > _SHORTEST_ROOT:
        starts = list(range(1, len(bare) - 2))
    elif _SHORTEST_COMPOUND <= len(bare) <= _LONGEST_TERM and bare.isalpha():
        starts = [0] if _HUMP.search(word) else [0, *range(3, len(bare) - _SHORTEST_ROOT + 1)]
    else:
        return ()
    return tuple(f"{bare[start : start + _LONGEST_ROOT]}·" for start in starts)


@lru_cache(10_000)
def root(word: str) -> str:
    """How the word's other forms start, in whichever language, and any word that it is part of."""
    bare = plain(word)
    others = [_stemmed(bare, language) for language in _IN_LATIN_SCRIPT]
    starts = [bare[: shared_length(bare, found)] for found in (stem(word), *others)]
    shortest = max(_SHORTEST_ROOT, 0.55 * len(bare))
    return min((s for s in starts if len(s) >= shortest), key=len, default=bare)[:_LONGEST_ROOT]
