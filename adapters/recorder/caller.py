"""Whose a call is, and which conversation it names, from what clients already send."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from turnlog.adapters.recorder.request import ClientRequest
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.events import ConversationStarted
from turnlog.engine.model.limits import MAX_NAME_CHARS, clean_name

CONVERSATION_HEADER = "x-conversation-id"
_USER_HEADER = "x-conversation-user"
_SIDE_HEADER = "x-side-call"
OUR_HEADERS = frozenset({CONVERSATION_HEADER, _USER_HEADER, _SIDE_HEADER})
# The narrowest first, since one session may have several threads.
_SESSION_HEADERS = (
    *("thread-id", "x-thread-id", "x-openwebui-chat-id", "x-claude-code-session-id"),
    *("session-id", "session_id", "x-session-id"),
)
_USER_AND_SESSION = re.compile(r"(user_\w+?)_account_.*_session_(.+)")


@dataclass(frozen=True, slots=True)
class Access:
    """What is known of a call before it is read.

    With `is_users_token`, it comes from that `user` and not from the operator. One that `is_local`
    comes from a program that could open the store itself.
    """

    user: str | None = None
    conversation: str | None = None
    is_users_token: bool = False
    is_local: bool = False

    @classmethod
    def local(cls, conversation: str | None, user: str | None) -> "Access":
        """Raises `InvalidInput`."""
        return cls(
            None if user is None else clean_name(user, "the user"),
            None if conversation is None else clean_name(conversation, "the conversation id"),
            is_local=True,
        )


def own_space(user: str) -> str:
    """How the ids start that a user's token reaches.

    Kept to these, a user can neither probe for the operator's ids nor write in their conversations.
    """
    return f"@{quote(user, safe='')}/"


def is_in_own_space(started: ConversationStarted) -> bool:
    return started.user is not None and started.name.startswith(own_space(started.user))


@dataclass(frozen=True, slots=True)
class Caller:
    """`conversation` and `user` were meant for us. `session` and `likely_user` were meant for the
    provider, so they are only used where they fit. `is_side` is None unless the caller says."""

    conversation: str | None
    user: str | None
    session: str | None
    likely_user: str | None
    is_side: bool | None
    is_users_token: bool
    is_local: bool

    @classmethod
    def of(cls, access: Access, headers: Mapping[str, str], call: ClientRequest) -> "Caller":
        """`headers` have lower-case names. Raises `InvalidInput`."""
        anthropic_user, anthropic_session = _from_metadata(call.field("metadata"))
        in_body = _text(call.field("user"))
        user = headers.get(_USER_HEADER) or access.user or (None if access.is_local else in_body)
        user = access.user if access.is_users_token else user
        conversation = headers.get(CONVERSATION_HEADER) or access.conversation
        sessions = (*map(headers.get, _SESSION_HEADERS), anthropic_session)
        session = _first_name(call.provider_conversation, *sessions)
        if access.is_users_token and user:
            own = own_space(user)
            conversation = conversation and own + conversation.removeprefix(own)
            session = session and own + session
        others = (call.field("safety_identifier"), headers.get("x-openwebui-user-id"))
        return cls(
            conversation,
            user and clean_name(user, "the user"),
            session,
            _first_name(in_body, *others, anthropic_user),
            _is_side(headers.get(_SIDE_HEADER)),
            access.is_users_token,
            access.is_local,
        )

    @property
    def owner(self) -> str | None:
        """Of a conversation that the call starts."""
        return self.user or self.likely_user

    def reaches(self, started: ConversationStarted, is_side: bool = False) -> bool:
        """A front end often leaves the user out of a side call, which reads nothing."""
        if self.user:
            return started.user == self.user
        if started.user in (None, self.likely_user):
            return True
        return (self.is_local or is_side) and not is_in_own_space(started)


def _text(value: Any) -> str | None:
    return None if value is None or not str(value).strip() else str(value)


def _first_name(*values: Any) -> str | None:
    for value in filter(None, map(_text, values)):
        with suppress(InvalidInput):
            return clean_name(value, "a name")
    return None


def _from_metadata(metadata: Any) -> tuple[str | None, str | None]:
    """The user and the session. Claude Code packs both into `user_id`, in one of two ways."""
    user = _text(metadata.get("user_id")) if isinstance(metadata, dict) else None
    if user and (packed := _USER_AND_SESSION.fullmatch(user[:MAX_NAME_CHARS])):
        return packed[1], packed[2]
    if user and user.startswith("{"):
        with suppress(ValueError, RecursionError):
            fields = json.loads(user)
            return fields.get("account_uuid") or fields.get("device_id"), fields.get("session_id")
    return user, None


def _is_side(header: str | None) -> bool | None:
    said = (header or "").strip().lower()
    if said not in ("", "true", "false"):
        raise InvalidInput(f"X-Side-Call must be true or false, not {header!r:.40}")
    return said == "true" if said else None
