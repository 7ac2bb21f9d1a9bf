"""Whether what a summariser returned may replace the summary so far."""

import re

from turnlog.engine.model.failures import TurnFailed
from turnlog.engine.model.tokens import Counter

# A summary tells of others. One that opens with an apology, or with what its writer cannot do, is
# a refusal.
_REFUSAL = re.compile(
    r"\W*(?:(?:i['’]?m|i am) (?:\w+ )?(?:sorry|afraid)|sorry\b|apolog(?:y|ies)\b|i apologi[sz]e"
    r"|as an ai\b|lo siento|(?:je suis )?désolé|es tut mir leid|извините|申し訳|죄송"
    r"|(?:很|非常|十分)?(?:抱歉|对不起)|作为(?:一个|一名)?\s*(?:AI|人工智能)"
    r"|(?:\w+[,，] ?)?(?:我(?:无法|不能|没有办法)|i(?:['’](?:m|d)| am| would| do)? "
    r"(?:can['’]?t|cannot|can not|won['’]t|will not|must decline|unable|rather not"
    r"|(?:not|don['’]t) (?:able|(?:feel )?comfortable))\b))",
    re.IGNORECASE,
)
_TERM = re.compile(r"\d{2,}|[^\W\d\u2e80-\ud7ff]{5,}|[\u2e80-\ud7ff]{2}")
_TERMS_WORTH_KEEPING = 3
_SHARE_OF_A_COLLAPSE = 0.25


def check_summary(text: str, previous: str, tokens: int, count: Counter) -> None:
    """Raises `TurnFailed`. `tokens` is the size that was asked for."""
    if not text:
        raise TurnFailed("the summariser returned nothing")
    if count(text) > 2 * tokens:
        raise TurnFailed("the summary is over twice the size that was asked for")
    if _REFUSAL.match(text):
        raise TurnFailed("the summariser refused")
    # This catches a refusal in any other language or words.
    terms = set(_TERM.findall(previous.casefold()))
    has_lost_all = len(terms) >= _TERMS_WORTH_KEEPING and not any(
        t in text.casefold() for t in terms
    )
    if has_lost_all and count(text) < _SHARE_OF_A_COLLAPSE * count(previous):
        raise TurnFailed("the summary has lost all that the last one held")
