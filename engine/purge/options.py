"""From what a caller names to what a purge is to erase."""

import re
from datetime import timedelta

from turnlog.engine.decide.reference import ConversationRef, split_id
from turnlog.engine.log.journal import Journal, now
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.limits import clean_name, clean_text, whole_number
from turnlog.engine.model.progress import Progress
from turnlog.engine.purge import choice
from turnlog.engine.purge.matching import Matching

_AGE = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*([hdw])\s*", re.IGNORECASE)
_HOURS = {"h": 1, "d": 24, "w": 168}


def choose(
    journal: Journal,
    id: str | None,
    message: int | None,
    user: str | None,
    matching: str | None,
    older_than: timedelta | str | None,
    progress: Progress | None,
) -> choice.Choice:
    named = [given for given in (id, user, matching, older_than) if given is not None]
    if len(named) != 1 or (id is None and message is not None):
        raise InvalidInput(
            "name one thing to purge: a conversation, one message of it, a user, a text or an age"
        )
    store = journal.store
    if user is not None:
        return choice.OfUser(store, clean_name(user, "the user"))
    if matching is not None:
        if not (text := clean_text(matching, "the text to match").strip()):
            raise InvalidInput("the text to match is blank")
        return Matching(store, text)
    if older_than is not None:
        return choice.OlderThan(store, now() - _milliseconds(older_than), progress)
    assert id is not None
    if message is None:
        return choice.conversations(store, *split_id(id))
    conversation = ConversationRef.find(journal, id, None, deleted=True).current()
    return choice.message(conversation, whole_number(message, "the message"))


def _milliseconds(age: timedelta | str) -> int:
    if isinstance(age, timedelta) and age >= timedelta():
        return age // timedelta(milliseconds=1)
    if isinstance(age, str) and (match := _AGE.fullmatch(age)):
        return round(float(match[1]) * _HOURS[match[2].lower()] * 3_600_000)
    raise InvalidInput(f"an age is hours, days or weeks, such as 12h, 90d or 2w, not {age!r:.40}")
