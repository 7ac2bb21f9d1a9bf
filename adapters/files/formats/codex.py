"""Codex's session logs: a line for each Responses item, inside `payload`, and for much else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from turnlog.adapters.files.formats.transcript import (
    Findings,
    Tree,
    read_id,
    read_time,
    read_title,
    stamped,
)
from turnlog.adapters.files.formats.tree import Link, grow
from turnlog.adapters.wire.app_markup import apart_from_markup, as_note
from turnlog.adapters.wire.responses import items
from turnlog.adapters.wire.responses.sent import read_item
from turnlog.engine.model.limits import clean_text
from turnlog.engine.model.messages import NewMessage, joined, read_message

NAME = "codex"
_KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")


def recognizes(line: Mapping[str, Any]) -> bool:
    return line.get("type") in _KINDS and isinstance(line.get("payload"), dict)


@dataclass(slots=True)
class _Session:
    """`shown` are the ids of the links on the current branch. A link's id is its number."""

    tree: Tree
    instructions: str = ""
    model: str | None = None
    links: dict[str, Link] = field(default_factory=dict)
    shown: list[str] = field(default_factory=list)

    def add(self, messages: list[NewMessage]) -> None:
        """The items of one reply become one message."""
        last = self.links[self.shown[-1]].messages if self.shown else []
        if last and last[0].role == messages[0].role == "assistant":
            last[0] = joined([last[0], messages[0]])
            return
        id = str(len(self.links))
        self.links[id] = Link(self.shown[-1] if self.shown else None, messages)
        self.shown.append(id)

    def roll_back(self, turns: int) -> None:
        while turns > 0 and self.shown:
            turns -= any(m.role == "user" for m in self.links[self.shown.pop()].messages)
        self.links[id := str(len(self.links))] = Link(self.shown[-1] if self.shown else None, [])
        self.shown.append(id)


class Logs:
    """Takes lines one at a time, and then gives their conversations."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._sessions: list[_Session] = []

    def add(self, line: Mapping[str, Any]) -> None:
        kind, payload, time = line["type"], line.get("payload") or {}, line.get("timestamp")
        # A fork's log opens with its own line of this kind, and then its parent's.
        if not self._sessions or (kind == "session_meta" and self._starts_another(payload)):
            self._sessions.append(_begin(payload if kind == "session_meta" else {}, time))
        session = self._sessions[-1]
        if kind == "response_item" and (messages := _messages(payload)):
            session.add(stamped(messages, time, session.model))
        elif kind == "compacted" and payload.get("message"):
            summary = read_message({"role": "user", "content": payload["message"]})
            session.add(stamped([as_note(summary)], time))
        elif kind == "turn_context":
            session.model = payload.get("model")
        elif payload.get("type") == "thread_rolled_back":
            session.roll_back(payload["num_turns"])
        elif payload.get("type") == "thread_name_updated":
            session.tree.title = read_title(payload.get("thread_name"))
        elif kind != "session_meta":
            self._findings.passed_over[f"{kind!r:.40} lines"] += 1

    def _starts_another(self, about: Mapping[str, Any]) -> bool:
        last = self._sessions[-1]
        return bool(last.links) and read_id(about.get("id")) != last.tree.id

    def trees(self) -> Iterator[Tree]:
        for session in self._sessions:
            if session.links:
                tree = grow(session.tree, session.links, session.shown[-1])
                if session.instructions not in tree.system:  # newer logs have it as a message too
                    tree.system = f"{session.instructions}\n\n{tree.system}".strip()
                yield tree


def _begin(about: Mapping[str, Any], time: Any) -> _Session:
    created = read_time(about.get("timestamp") or time)
    instructions = clean_text((about.get("base_instructions") or {}).get("text") or "").strip()
    return _Session(Tree(source=NAME, id=read_id(about.get("id")), created=created), instructions)


def _messages(item: Mapping[str, Any]) -> list[NewMessage]:
    if item["type"] != "message" and not items.is_item_type(item["type"]):
        return []  # such as a snapshot of the working tree
    return [new for message in read_item(item) for new in apart_from_markup(message)]
