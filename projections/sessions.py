"""The session list: one row for each conversation, by its last activity.

That is the log's order, whatever the clock did. Only imports, which bring times of their own, are
put among the rest by those.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from turnlog.engine.decide.reference import conversation_id
from turnlog.engine.log.codec import decode
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.store import LAST_SEQ, LogRow
from turnlog.engine.model import events as e
from turnlog.engine.model.errors import DamagedEvent, TurnlogError
from turnlog.engine.model.limits import clean_text, whole_numbers
from turnlog.engine.model.policy import Policy
from turnlog.projections.history import UNTITLED, title
from turnlog.projections.views import Change, Database, Table, View, Views, newest_of_each


@dataclass(frozen=True, slots=True)
class Session:
    """`position` is its last activity's place in the log; pass it as `before` for the next page.

    `damage` says where a damaged conversation stops.
    """

    id: str
    title: str
    user: str | None
    messages: int
    created: datetime
    updated: datetime
    ended: bool
    position: int
    damage: str | None = None


class Sessions(View):
    name = "sessions"
    version = 2
    built_in = True
    starts_over_after_purge = False
    tables: ClassVar = {
        "sessions": Table(
            {
                "name": str,
                "generation": int,
                "owner": str,
                "title": str,
                "messages": int,
                "created_at": int,
                "updated_at": int,
                "ended": int,
                "position": int,
                "active_at": int,
                "imported": int,
                "activated": int,
                "needs_upkeep": int,
                "damage": str,
            },
            indexes=[
                ["active_at", "position"],
                ["owner", "active_at", "position"],
                ["owner", "activated"],
                ["imported", "position"],
            ],
        )
    }
    events = (
        e.ConversationStarted,
        e.ConversationRenamed,
        e.ConversationActivated,
        e.ConversationEnded,
        e.MessageAdded,
        e.MessagesWithdrawn,
        e.PolicyChanged,
    )

    def select(self, changes: list[Change]) -> Iterable[Change]:
        return newest_of_each(changes)

    def apply(self, change: Change) -> None:
        row: dict[str, Any] = {}
        kind, position = change.row.type, change.row.position
        if kind in (e.MessageAdded.type, e.ConversationStarted.type):
            row["position"] = row["activated"] = position
            row["imported"] = int(_is_imported(lambda: change.head))
            row["active_at"] = _active_at(change.db, change.row, bool(row["imported"]))
        elif kind == e.ConversationActivated.type:
            row["activated"] = position
        try:
            conversation = change.head
            state = conversation.state
            if state.deleted:
                return
            row["name"] = conversation.label
            row |= _identity(conversation.started)
            row |= {"title": title(conversation), "messages": state.messages}
            row["damage"] = conversation.damage and str(conversation.damage)
            row |= {"updated_at": state.updated_at, "ended": int(state.ended)}
            row["needs_upkeep"] = int(conversation.policy.needs_upkeep)
        except DamagedEvent as damage:
            # With no title, so that none outlasts the purge of a damaged conversation.
            row |= {"damage": str(damage), "messages": 1, "title": None}
        change.put("sessions", **row)

    def forget(self, change: Change) -> None:
        # A purge changes a row's text, but is no activity, and must not move it in the list.
        if change.row.type == e.ConversationDeleted.type:
            super().forget(change)
        else:
            self.apply(change)


def _is_imported(conversation: Callable[[], ConversationAt]) -> bool:
    """And not continued here."""
    with suppress(TurnlogError):
        found = conversation()
        return bool(found.started.source and not found.state.requests)
    return False


def _active_at(db: Database, row: LogRow, is_imported: bool) -> int:
    """The event's time. Unless it is imported, that is never before the last activity's."""
    sql = (
        "SELECT active_at FROM sessions WHERE imported = 0 AND position <= ? "
        "ORDER BY position DESC LIMIT 1"
    )
    times = [] if is_imported else [at for (at,) in db.execute(sql, [row.position])]
    with suppress(DamagedEvent):
        times.append(decode(row.row, row.stream).at)
    return max(times, default=0)


def _place_of(views: Views, position: int | None) -> tuple[int, int]:
    """Where the list goes on after the activity at that position."""
    rows = views.journal.store.read_log(position - 1, 1) if position else []
    if not (position and rows):
        return -LAST_SEQ if position == 0 else LAST_SEQ, 0
    is_imported = _is_imported(lambda: views.journal.current(rows[0].stream))
    return views.read(Sessions(), lambda db: _active_at(db, rows[0], is_imported)), position


def _identity(started: e.ConversationStarted) -> dict[str, Any]:
    return {
        "name": started.name,
        "generation": started.generation,
        "owner": started.user,
        "created_at": started.at,
    }


_SELECT = """
SELECT COALESCE(name, stream), generation, title, owner, messages, created_at, updated_at, ended,
       position, damage
FROM sessions WHERE
"""


def sessions(
    views: Views, user: str | None, limit: int | None, before: int | None
) -> list[Session]:
    whole_numbers(limit=limit, before=before)
    where, parameters = (
        ("owner = ? AND ", [clean_text(user, "the user")]) if user is not None else ("", [])
    )
    return _select(
        views,
        f"{where}messages > 0 AND (active_at, position) < (?, ?) "
        "ORDER BY active_at DESC, position DESC LIMIT ?",
        [*parameters, *_place_of(views, before), LAST_SEQ if limit is None else limit],
    )


def active(views: Views, user: str | None) -> Session | None:
    """The open conversation that the user last activated, started or wrote in."""
    where, parameters = (
        ("owner IS NULL", []) if user is None else ("owner = ?", [clean_text(user, "the user")])
    )
    found = _select(views, f"{where} AND ended = 0 ORDER BY activated DESC LIMIT 1", parameters)
    return found[0] if found else None


def open_streams(views: Views, log_policy: Policy | None) -> list[str]:
    """Those that upkeep may have work in."""
    only_needing_upkeep = not (log_policy and log_policy.needs_upkeep)
    sql = "SELECT stream FROM sessions WHERE ended = 0 AND damage IS NULL AND needs_upkeep >= ?"
    rows = views.read(Sessions(), lambda db: db.execute(sql, [int(only_needing_upkeep)]))
    return [stream for (stream,) in rows]


def _select(views: Views, condition: str, parameters: list[Any]) -> list[Session]:
    rows = views.read(Sessions(), lambda db: db.execute(_SELECT + condition, parameters))
    return [
        Session(
            conversation_id(views.journal.store, name, generation) if ended else name,
            given_title or UNTITLED,
            user,
            messages,
            e.to_datetime(created or 0),
            e.to_datetime(updated or created or 0),
            bool(ended),
            *rest,
        )
        for name, generation, given_title, user, messages, created, updated, ended, *rest in rows
    ]
