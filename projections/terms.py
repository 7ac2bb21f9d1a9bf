"""Text as index terms: stemmed words, and for scripts without spaces, characters and pairs."""

import threading
import unicodedata
from functools import lru_cache

import regex
import Stemmer

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_TOKEN = regex.compile(
    rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}\ufe0f]]+|\p{{So}})", regex.V1
)
_ASCII_WORDS = bytes(
    ord(c.lower()) if c.isalnum() and c.isascii() else 32 for c in map(chr, range(256))
)
_LONGEST_TERM = 40
_STOP_WORDS = """
a about above after again all also am an and any are as at be because been before being both but
by can could d did do does doing don done down during each ever few for from get got had has have
having he her here hers him his how i if in into is it its just kind likely ll m many me might more
most much my no nor not now of off on once only or other our ours out over own please re s same
shall she should so some such t tell than that the their theirs them then there these they this
those through to too type under until up us ve very was we were what when where which while who
whom whose why will with would yes yet you your yours hello hi hey thanks thank ok okay
"""
# Particles, pronouns and question words: a pair of them says nothing about the subject.
_STOP_CHARACTERS = frozenset(
    "的了是在我你您他她它们这那哪个吗呢吧啊呀么什怎样有和与也就都还又很不没要会能可以说过一些"
    "请问给把被对到得地着之为何谁下上前曾经记道知想好"
)
_stemmers = threading.local()


@lru_cache(100_000)
def _stem(word: str) -> str:
    if not hasattr(_stemmers, "english"):  # a stemmer is not safe to share between threads
        _stemmers.english = Stemmer.Stemmer("english", 0)
    stem: str = _stemmers.english.stemWord(word[:_LONGEST_TERM])
    return stem


_STOP_TERMS = frozenset(map(_stem, _STOP_WORDS.split()))


def terms(text: str) -> list[str]:
    """With repeats. Case and width do not matter."""
    if text.isascii():
        return list(map(_stem, text.encode().translate(_ASCII_WORDS).decode().split()))
    found: list[str] = []
    for run, word in _TOKEN.findall(fold(text)):
        if word:
            found.append(_stem(word))
        else:
            found += run
            found += map(str.__add__, run, run[1:])
    return found


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def search_terms(query: str) -> list[str]:
    """The terms that a message must have. Operators and quotes are only text."""
    found = list(dict.fromkeys(terms(query)))
    in_pairs = {character for term in found if is_pair(term) for character in term}
    return [term for term in found if term not in in_pairs]


def topic_terms(text: str) -> list[str]:
    """The terms that say what a text is about."""
    return [
        term
        for term in dict.fromkeys(terms(text))
        if term not in _STOP_TERMS and not all(map(_is_filler, term))
    ]


def is_unspaced(term: str) -> bool:
    match = None if term.isascii() else _TOKEN.match(term)
    return bool(match and match[1])


def is_pair(term: str) -> bool:
    return len(term) == 2 and is_unspaced(term)


def _is_filler(character: str) -> bool:
    return character in _STOP_CHARACTERS or "ぁ" <= character <= "ゟ"
