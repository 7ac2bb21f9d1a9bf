"""Whether what a summariser returned may replace the summary so far."""

import re

from turnlog.engine.model.failures import TurnFailed
from turnlog.engine.model.tokens import Counter

_REFUSAL = re.compile(
    r"\W*(?:(?:i['’]?m|i am) (?:\w+ )?sorry|sorry\b|i apologi[sz]e|unfortunately,? i\b|as an ai\b"
    r"|i (?:can['’]?t|cannot|can not|won['’]t|will not|must decline)\b"
    r"|(?:i['’]m|i am) (?:unable|not able) to"
    r"|(?:很|非常|十分)?(?:抱歉|对不起)|我(?:无法|不能|没有办法)|作为(?:一个|一名)?\s*(?:AI|人工智能))",
    re.IGNORECASE,
)
_NAME_OR_NUMBER = re.compile(r"\d{2,}|(?<=[a-z,] )[A-Z][a-z]{2,}")
_FACTS_WORTH_KEEPING = 3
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
    facts = set(_NAME_OR_NUMBER.findall(previous))
    has_lost_all = len(facts) >= _FACTS_WORTH_KEEPING and not any(fact in text for fact in facts)
    if has_lost_all and count(text) < _SHARE_OF_A_COLLAPSE * count(previous):
        raise TurnFailed("the summary has lost all that the last one held")
