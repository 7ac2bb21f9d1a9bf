"""Phrases that point back at an earlier reply, and which reply they mean."""

import re
from itertools import chain

from turnlog.engine.model.events import MessageAdded
from turnlog.projections.context.recall import Ranker, Scope

# Each is tried only if its first word is there, which is far quicker than one large pattern.
_ENGLISH = {
    "you": r"\byou(?:'ve| have| had)? (?:just |previously |earlier )?"
    r"(?:said|mentioned|suggested|recommended|proposed|told me|described)\b",
    "mentioned": r"\b(?:mentioned (?:above|earlier|before)|(?:above|previously)[ -]mentioned)\b",
    "your": r"\byour (?:earlier|previous|last|first|second|third) "
    r"(?:answer|reply|point|suggestion|idea|option)\b",
    "point": r"\bthe (?:first|second|third|last) point\b",
}
_CJK = (
    r"[你您]?(?:之前|先前|前面|上面|刚刚|剛剛|上次|早些时候)[你您]?所?"
    r"(?:提到|提过|提過|说的|說的|说过|說過|讲的|講的|建议|建議|推荐|推薦)"
    r"|刚才|剛才|[你您](?:提到|说过|說過)|第[一二三四五六七八九十\d]+[点點]"
    r"|先ほど|さっき|前に言った"
)
_OWN_WORDS = r"我们?(?:之前|先前|前面|上面|刚刚|刚才|剛才|上次)"
_RECENT_MESSAGES = 20
_LIST_ITEM = r"(?m)^\s*(?:\d+[.、)）]|[-*•]\s)|第一|首先"


def points_back(text: str) -> bool:
    if not text.isascii() and re.search(_CJK, re.sub(_OWN_WORDS, "", text)):
        return True
    lower = text.lower()
    return any(word in lower and re.search(phrase, lower) for word, phrase in _ENGLISH.items())


def referent(ranker: Ranker, scope: Scope, text: str) -> int | None:
    """The earlier reply that matches the rest of the text best, else the latest."""
    rest = re.sub("|".join([_CJK, *_ENGLISH.values()]), " ", text, flags=re.IGNORECASE)
    recent = [message for message in scope.newest(_RECENT_MESSAGES) if _is_reply(message)]
    if re.search(r"第.{1,2}[点點]|(?i:(?:first|second|third|last) point)", text):
        listing = next((reply for reply in recent if re.search(_LIST_ITEM, reply.text)), None)
        recent = [listing] if listing else recent
    matching = filter(_is_reply, scope.best(ranker, rest, _RECENT_MESSAGES))
    return next((reply.seq for reply in chain(matching, recent)), None)


def _is_reply(message: MessageAdded) -> bool:
    return message.role == "assistant" and bool(message.text.strip())
