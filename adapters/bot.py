"""For chat platforms: one call takes a message and finds the conversation that it belongs in."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from turnlog.conversation import Conversation
from turnlog.engine.concurrency.twins import twin
from turnlog.engine.model.errors import ConversationClosed, NotFound
from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.policy import Policy
from turnlog.log import Log

_ENDED = (
    "Conversation ended. Your next message starts a new one.",
    "对话已结束，下一条消息将开始新的对话。",
)
_STATUS = (
    "Conversation: {messages} messages in {rounds} rounds; context {tokens} of {budget} tokens.",
    "当前对话：{messages} 条消息，{rounds} 轮；上下文 {tokens} / {budget} tokens。",
)
_NONE = ("There is no conversation yet.", "还没有进行中的对话。")


@dataclass(frozen=True, slots=True)
class BotReply:
    """`text` is what to post, and `notice`, if set, what to post after it.

    `message` is the recorded reply, or None for the answer to a command.
    """

    text: str
    conversation: Conversation
    message: MessageAdded | None = None
    notice: str | None = None


class Bot:
    def __init__(
        self,
        log: Log,
        *,
        system: str | None = None,
        end_commands: Sequence[str] = ("#ai结束对话", "#ai end"),
        status_commands: Sequence[str] = ("#ai查看对话", "#ai status"),
    ) -> None:
        self._log, self._system = log, system
        self._end, self._status = (
            set(map(_folded, end_commands)),
            set(map(_folded, status_commands)),
        )

    def conversation(self, user: str, group: str | None = None) -> Conversation:
        """Where this user's next message here goes, under the policy's isolation settings."""
        policy, own = self._log.policy or Policy(), _escaped(user)
        if group is None:
            id, owner = (f"private:{own}", user) if policy.private_isolation else ("private", None)
        elif policy.group_user_isolation:
            id, owner = f"group:{_escaped(group)}:{own}", user
        else:
            id, owner = f"group:{_escaped(group)}", None
        while True:
            chat = self._log.conversation(id, user=owner and str(owner), system=self._system)
            with suppress(ConversationClosed):
                if not chat.expire():
                    return chat

    def receive(
        self,
        text: str,
        *,
        user: str,
        group: str | None = None,
        name: str | None = None,
        key: str | None = None,
    ) -> BotReply:
        """Answer a message or a command. `name` is the user's display name."""
        while True:
            chat = self.conversation(user, group)
            chat = self._ended_by_the_same_key(chat, key) or chat
            with suppress(ConversationClosed):  # it ended while this message waited its turn
                if answer := self._command(chat, text):
                    return BotReply(answer, chat)
                shared = chat.user is None
                speaker, member = (name or str(user), str(user)) if shared else (None, None)
                reply = chat.ask(text, speaker=speaker, member=member, key=key)
                notice = chat.policy.notice_at_end if _ended_by(chat, reply) else None
                return BotReply(reply.text, chat, reply, notice)

    def _ended_by_the_same_key(self, chat: Conversation, key: str | None) -> Conversation | None:
        """A retry of a conversation's last message must not start the next conversation."""
        if key and chat.generation > 1:
            with suppress(NotFound):
                earlier = self._log.find(f"{chat.id}~{chat.generation - 1}")
                return earlier if earlier.has_key(key) else None
        return None

    def _command(self, chat: Conversation, text: str) -> str | None:
        command, language = _folded(text), int(not _folded(text).isascii())
        if command not in self._end and command not in self._status:
            return None
        if not chat.message_count:
            return _NONE[language]
        if command in self._end:
            chat.end()
            return _ENDED[language]
        context, rounds = chat.context(), chat.rounds
        figures = {"tokens": context.tokens, "budget": context.budget or "∞", "rounds": rounds}
        return _STATUS[language].format(messages=chat.message_count, **figures)

    aconversation = twin(conversation)
    areceive = twin(receive, waits=True)


def _ended_by(chat: Conversation, reply: MessageAdded) -> bool:
    following = (event for event in chat.events(reply.seq) if event.at == reply.at)
    return any(getattr(event, "reason", None) == "max_rounds" for event in following)


def _escaped(id: str) -> str:
    """So that no group's or user's id can spell another's conversation."""
    return re.sub(r"[%:~\x00-\x20\x7f-\x9f]", lambda match: f"%{ord(match[0]):02X}", str(id))


def _folded(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
