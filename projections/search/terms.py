"""Text as index terms: stemmed words, and for scripts without spaces, characters and pairs."""

import threading
from datetime import datetime
from functools import lru_cache

import regex
import Stemmer

from turnlog.engine.model.texts import fold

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
call earlier know mention recall remember remind say sure
"""
# Particles, pronouns and question words: a pair of them says nothing about the subject.
_STOP_CHARACTERS = frozenset(
    "的了是在我你您他她它们这那哪个吗呢吧啊呀么什怎样有和与也就都还又很不没要会能可以说过一些"
    "请问给把被对到得地着之为何谁下上前曾经记道知想好"
)
# What a stemmer cannot see. People tell things in the past, and ask about them with "did".
_IRREGULAR = dict(
    pair.split(":")
    for pair in [
        "ate:eat",
        "began:begin",
        "bought:buy",
        "broke:break",
        "brought:bring",
        "built:build",
        "came:come",
        "caught:catch",
        "children:child",
        "chose:choose",
        "drew:draw",
        "drove:drive",
        "felt:feel",
        "flew:fly",
        "found:find",
        "gave:give",
        "given:give",
        "gone:go",
        "grew:grow",
        "heard:hear",
        "kept:keep",
        "lost:lose",
        "made:make",
        "met:meet",
        "paid:pay",
        "ran:run",
        "said:say",
        "sang:sing",
        "saw:see",
        "seen:see",
        "sent:send",
        "sold:sell",
        "spent:spend",
        "spoke:speak",
        "taken:take",
        "taught:teach",
        "thought:think",
        "told:tell",
        "took:take",
        "went:go",
        "won:win",
        "wore:wear",
        "written:write",
        "wrote:write",
    ]
)
_MONTHS = "january february march april may june july august september october november december"
_DATE = regex.compile(
    rf"\b(?:(?i:({_MONTHS.replace(' may', '').replace(' ', '|')}))|(?<=\w )(May))\b"
    r"|(?<!\d)(?:(\d\d?)月|((?:19|20)\d\d)(?!\d))"
)
_stemmers = threading.local()


@lru_cache(100_000)
def _stem(word: str) -> str:
    if not hasattr(_stemmers, "english"):  # a stemmer is not safe to share between threads
        _stemmers.english = Stemmer.Stemmer("english", 0)
    stem: str = _stemmers.english.stemWord(_IRREGULAR.get(word, word[:_LONGEST_TERM]))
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
        if term not in _STOP_TERMS and not all(map(is_filler, term)) and not _is_kana(term)
    ]


def date_terms(time: datetime) -> list[str]:
    """Marked, so that no word of a message can be taken for one."""
    return [f"·{time.month}", f"·{time.year}"]


def dates_named(text: str) -> list[str]:
    months, found = _MONTHS.split(), []
    for name, may, month, year in _DATE.findall(text):
        number = months.index((name or may).casefold()) + 1 if name or may else int(month or year)
        found.append(f"·{number}")
    return list(dict.fromkeys(found))


def proper_names(text: str) -> list[str]:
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
