"""Telling a chat's own calls from the others that a client makes under the chat's id.

A request for a title, a guard's check or a helper agent's step shares no reply with the history.
But neither does a call from a client that sends only its newest message, or that has just
summarised everything. So one sign is never enough, and nor is a new prompt with a new model, which
is also how a chat is handed to another agent.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import orjson

from turnlog.engine.align.keys import MatchKey
from turnlog.engine.align.known import resends_history
from turnlog.engine.align.mirror import Sent
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.model.patches import small_patches

_SHORTEST_QUOTE, _LONGEST_QUOTE = 8, 60
_EVENTS_LOOKED_BACK = 256


class Manner(NamedTuple):
    """How a call asks: a `digest` of its model and settings, and how many `tools` it offers."""

    digest: str
    tools: int


def is_side_call(conversation: ConversationAt, sent: Sent, manner: Manner) -> bool:
    """For a call that shares no reply with the history."""
    state = conversation.state
    if not (state.request and state.question) or _takes_up_a_side_call(conversation, sent.keys):
        return False
    last = conversation.event(state.request, e.RequestRecorded)
    has_other_manner = bool(last.manner) and last.manner != manner.digest
    # Where we build the context, a client need not repeat its prompt.
    is_prompt_due = sent.prompt is not None or last.is_clients
    has_other_prompt = is_prompt_due and not _is_like(conversation.prompt, sent.prompt or "")
    if (sent.prompt or manner.tools) and not (has_other_prompt or has_other_manner):
        return False
    said = _said_by_user(sent.keys)
    first, newest = _first_and_last_questions(conversation)
    if said == first and not has_other_prompt:  # it is asked again, perhaps of another model
        return False
    texts = (said, sent.prompt or "")
    quotes = any(_quotes(text, asked) for text in texts for asked in (first, newest))
    resends = resends_history(conversation)
    is_enough = has_other_prompt + has_other_manner + quotes + resends >= 2
    return is_enough and (quotes or resends or _is_in_mid_turn(conversation))


def _is_in_mid_turn(conversation: ConversationAt) -> bool:
    last = next(visible_messages(conversation, backwards=True, page=1), None)
    return last is not None and (last.role != "assistant" or bool(last.tool_calls))


def began_with_a_side_call(conversation: ConversationAt, sent: Sent, manner: Manner) -> bool:
    """Whether the one call so far only got in ahead of this, the chat's real first."""
    state = conversation.state
    if not (state.requests == 1 and state.request and state.question):
        return False
    first = conversation.event(state.request, e.RequestRecorded)
    if not first.manner or first.manner == manner.digest or first.tools:
        return False
    if manner.tools and sent.prompt and not _is_like(conversation.prompt, sent.prompt):
        return True
    asked = conversation.event(state.question, e.MessageAdded).text
    return any(_quotes(asked, key.text) for key in sent.keys if key.role == "user")


def reply_digest(reply: MatchKey) -> str:
    return sha256(orjson.dumps(reply[:])).hexdigest()[:16]


def _takes_up_a_side_call(conversation: ConversationAt, sent: Sequence[MatchKey]) -> bool:
    """A user who goes on talking after its reply shows that it was the chat after all."""
    if len(sent) < 3 or (sent[-2].role, sent[-1].role) != ("assistant", "user"):
        return False
    after = max(conversation.state.seq - _EVENTS_LOOKED_BACK, conversation.state.request)
    digest = reply_digest(sent[-2])
    return any(r.reply_digest == digest for r in conversation.newest(e.ResponseRecorded, after))


def _is_like(prompt: str, other: str) -> bool:
    return prompt == other or small_patches(prompt, other) is not None


def _said_by_user(sent: Sequence[MatchKey]) -> str:
    return next((key.text for key in reversed(sent) if key.role == "user"), "")


def _first_and_last_questions(conversation: ConversationAt) -> list[str]:
    state = conversation.state
    seqs = (state.first_question or state.question, state.question)
    return [conversation.event(seq, e.MessageAdded).text.strip() for seq in seqs]


def _quotes(text: str, question: str) -> bool:
    """To say the same again is not to quote it."""
    is_telling = len(question.encode()) >= _SHORTEST_QUOTE and not text.startswith(question)
    return is_telling and question[:_LONGEST_QUOTE] in text
