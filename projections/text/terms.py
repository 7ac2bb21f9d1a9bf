"""Text as index terms: stemmed words, and for scripts without spaces, characters and pairs."""

import unicodedata
from collections.abc import Collection
from datetime import datetime
from itertools import chain

import regex

from turnlog.projections.text.words import endings, plain, root, stem, stems

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_TOKEN = regex.compile(
    rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}\ufe0f]]+|\p{{So}})", regex.V1
)
_ASCII_WORDS = bytes(ord(c) if c.isalnum() and c.isascii() else 32 for c in map(chr, range(256)))
_STOP_WORDS = """
a about above after again all also am an and any are as at be because been before being both but
by can could d did do does doing don done down during each ever few for from get got had has have
having he her here hers him his how i if in into is it its just kind likely ll m many me might more
most much my no nor not now of off on once only or other our ours out over own please re s same
shall she should so some such t tell than that the their theirs them then there these they this
those through to too type under until up us ve very was we were what when where which while who
whom whose why will with would yes yet you your yours hello hi hey thanks thank ok okay
call earlier know mention recall remember remind say sure
"""
# Particles, pronouns and question words: a pair of them says nothing about the subject.
_STOP_CHARACTERS = frozenset(
    "的了是在我你您他她它们这那哪个吗呢吧啊呀么什怎样有和与也就都还又很不没要会能可以说过一些"
    "请问给把被对到得地着之为何谁下上前曾经记道知想好"
)
_MONTHS = "january february march april may june july august september october november december"
_DATE = regex.compile(
    rf"\b(?:(?i:({_MONTHS.replace(' may', '').replace(' ', '|')}))|(?<=\w )(May))\b"
    r"|(?<!\d)(?:(\d\d?)月|((?:19|20)\d\d)(?!\d))"
)
_STOP_TERMS = frozenset(map(stem, _STOP_WORDS.split()))


def words(text: str) -> list[str]:
    """With repeats. In a script without spaces, these are its characters and their pairs."""
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    found: list[str] = []
    for run, word in _TOKEN.findall(unicodedata.normalize("NFKC", text)):
        found += [word] if word else [*run, *map(str.__add__, run, run[1:])]
    return found


def terms(text: str) -> set[str]:
    """Case, width and marks do not matter."""
    return set(chain.from_iterable(map(stems, set(words(text)))))


def index_terms(text: str) -> set[str]:
    found = set(words(text))
    return {*chain.from_iterable(map(stems, found)), *chain.from_iterable(map(endings, found))}


def search_terms(query: str) -> dict[str, str]:
    """The terms that a message must have, each with its word. Operators are only text."""
    found = {stem(word): word for word in words(query)}
    in_pairs = {character for term in found if is_pair(term) for character in term}
    return {term: word for term, word in found.items() if term not in in_pairs}


def topic_terms(text: str) -> dict[str, str]:
    """The terms that say what a text is about, each with its word."""
    return {
        term: word
        for word in words(text)
        for term in stems(word)
        if term not in _STOP_TERMS
        if term.isascii() or not (all(map(is_filler, term)) or _is_kana(term))
    }


def shared_words(question: str, text: str) -> list[str]:
    """Those of the question, as it spells them, that the text has in some form."""
    held, bare = terms(text), plain(text)
    shared = [
        word
        for term, word in topic_terms(question).items()
        if term in held or (has_root(word) and root(word) in bare)
    ]
    in_pairs = {character for word in shared if is_pair(word) for character in word}
    return [word for word in dict.fromkeys(shared) if word not in in_pairs]


def has_root(word: str) -> bool:
    """Whether it is long enough to be looked for as a part of others."""
    return len(word) > 2 and not is_unspaced(word)


def date_terms(time: datetime) -> list[str]:
    """Marked, so that no word of a message can be taken for one."""
    return [f"·{time.month}", f"·{time.year}"]


def dates_named(text: str) -> list[str]:
    months, found = _MONTHS.split(), []
    for name, may, month, year in _DATE.findall(text):
        number = months.index((name or may).casefold()) + 1 if name or may else int(month or year)
        found.append(f"·{number}")
    return list(dict.fromkeys(found))


def proper_names(text: str) -> Collection[str]:
    """The terms of words that have a capital in mid-sentence."""
    return topic_terms(
        " ".join(regex.findall(r"(?<=[\p{Ll},] )\p{Lu}\p{Ll}+", _DATE.sub("", text)))
    )


def _is_kana(term: str) -> bool:
    return len(term) == 1 and "ぁ" <= term <= "ー"


def is_unspaced(term: str) -> bool:
    match = None if term.isascii() else _TOKEN.match(term)
    return bool(match and match[1])


def is_pair(term: str) -> bool:
    return len(term) == 2 and is_unspaced(term)


def is_filler(character: str) -> bool:
    return character in _STOP_CHARACTERS or "ぁ" <= character <= "ゟ"
