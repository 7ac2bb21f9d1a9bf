"""A session for the OpenAI Agents SDK, kept as a turnlog conversation."""

from __future__ import annotations

import os
import weakref
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any

from agents import TResponseInputItem
from agents.memory import SessionABC, SessionSettings
from anyio import to_thread

import turnlog
from turnlog.adapters.agents_items import add_items, remembered, take_last_item
from turnlog.adapters.stores.scratch import scratch_path


class TurnlogSession(SessionABC):
    """Drops in for `SQLiteSession`. Each item is a message of the conversation `session_id`.

    `db_path` is a file, a `postgresql://` URL, or an open `Log`, which is left open. The default is
    a temporary store. The table names are accepted for compatibility, and have no effect.
    """

    def __init__(
        self,
        session_id: str,
        db_path: str | os.PathLike[str] | turnlog.Log = ":memory:",
        sessions_table: str = "agent_sessions",
        messages_table: str = "agent_messages",
        session_settings: SessionSettings | dict[str, Any] | None = None,
        *,
        user: str | None = None,
    ) -> None:
        if not isinstance(session_settings, SessionSettings):
            session_settings = SessionSettings(**(session_settings or {}))
        self.session_id, self.db_path, self._user = session_id, db_path, user
        self.session_settings: SessionSettings | None = session_settings
        owned = ExitStack()
        self._release = weakref.finalize(self, owned.close)
        self.log = db_path if isinstance(db_path, turnlog.Log) else _open(db_path, owned)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The items since the last clear, oldest first. With a `limit`, the newest so many."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        if limit is not None and limit < 0:
            limit = None  # as in SQLite
        return await to_thread.run_sync(self._read, limit)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """All or none, and on the disk when it returns."""
        if items:
            await to_thread.run_sync(self._add, items)

    async def pop_item(self) -> TResponseInputItem | None:
        """Retract the newest item, and return it. The record keeps it."""
        return await to_thread.run_sync(self._pop)

    async def clear_session(self) -> None:
        """Start the agent's memory afresh. The history and the record stay."""
        await to_thread.run_sync(self._clear)

    def close(self) -> None:
        self._release()

    def _chat(self) -> turnlog.Conversation:
        """Looked up for each call, since the id starts anew after a delete."""
        if not self._release.alive:
            raise RuntimeError("TurnlogSession is closed")
        return self.log.conversation(self.session_id, user=self._user)

    def _read(self, limit: int | None) -> list[TResponseInputItem]:
        items = (item for found in remembered(self._chat()) for item in reversed(found.items))
        return list(islice(items, limit))[::-1]

    def _add(self, items: list[TResponseInputItem]) -> None:
        batch, chat = turnlog.Batch(), self._chat()
        add_items(batch, items, remembered(chat))
        chat.write(batch)

    def _pop(self) -> TResponseInputItem | None:
        while True:
            chat = self._chat()
            seq = chat.seq
            last = next((found for found in remembered(chat) if found.items), None)
            if last is None:
                return None
            take_last_item(batch := turnlog.Batch(), last)
            with suppress(turnlog.Conflict):  # someone else wrote first, so look again
                chat.write(batch, expect=seq)
                item: TResponseInputItem = last.items[-1]
                return item

    def _clear(self) -> None:
        if (chat := self._chat()).seq:
            chat.clear()


def _open(where: str | os.PathLike[str], owned: ExitStack) -> turnlog.Log:
    if os.fspath(where) == ":memory:":
        where = owned.enter_context(scratch_path())
    return owned.enter_context(turnlog.open(where))
