"""Claude Code's logs: a line for each message, for each block of a reply, and for much else.

Lines name their parents, but not every branching is a rewind. Progress lines and the results of
parallel calls hang off the side of a reply, so a reply and its results count as one `_Step`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from turnlog.adapters.files.formats.transcript import Findings, Tree, read_id, read_title, stamped
from turnlog.adapters.files.formats.tree import Link, grow
from turnlog.adapters.wire.anthropic_messages import messages as anthropic
from turnlog.adapters.wire.app_markup import apart_from_markup, as_note
from turnlog.engine.model.messages import NewMessage, simplest
from turnlog.engine.model.parts import Part, TextPart

NAME = "claude-code"
_MARKS = ("sessionId", "parentUuid", "leafUuid", "snapshot", "summary", "subtype")
_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}


def recognizes(line: Mapping[str, Any]) -> bool:
    is_marked = "type" in line and "role" not in line and any(mark in line for mark in _MARKS)
    return is_marked or ("type" in line and _is_message(line))


def _is_message(line: Mapping[str, Any]) -> bool:
    """By what it holds as well as by its type, so that a message is never passed over."""
    message = line.get("message")
    if isinstance(message, dict) and "content" in message:
        return True
    return line["type"] in ("user", "assistant")


def _as_said(line: Mapping[str, Any]) -> Mapping[str, Any]:
    """What the person types while a tool is running is logged as an attachment."""
    queued = line.get("attachment")
    if not (isinstance(queued, dict) and queued.get("type") == "queued_command"):
        return line
    is_apps = queued.get("isMeta") or queued.get("commandMode", "prompt") != "prompt"
    return {**line, "type": "user", "message": {"content": queued["prompt"]}, "isMeta": is_apps}


@dataclass(slots=True)
class _Thread:
    """A session, or the work of one of its subagents."""

    id: str | None
    links: dict[str, Link] = field(default_factory=dict)
    replies: dict[str, _Step] = field(default_factory=dict)
    newest: _Step | None = None
    last_seen: str | None = None
    is_linked: bool = False
    titles: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class _Step:
    """Its `id` is empty at the start of a thread, before any message."""

    thread: _Thread
    id: str = ""


class Logs:
    """Takes lines one at a time, and then gives their conversations."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._threads: dict[tuple[Any, Any], _Thread] = {}
        self._steps: dict[str, _Step] = {}
        self._titles: list[Mapping[str, Any]] = []

    def add(self, line: Mapping[str, Any]) -> None:
        line = _as_said(line)
        kind, uuid, is_message = line["type"], line.get("uuid"), _is_message(line)
        if uuid in self._steps:
            self._findings.passed_over["repeated lines"] += 1
            return
        if kind in _TITLES:
            self._titles.append(line)
        elif not is_message:
            self._findings.passed_over[f"{kind!r:.40} lines"] += 1
        if uuid or is_message:
            step = self._parent(line)
            if is_message:
                step = self._add_message(line, step)
            step.thread.newest = step
            if uuid:
                self._steps[uuid] = step

    def trees(self) -> Iterator[Tree]:
        threads = [thread for thread in self._threads.values() if thread.links]
        for line in self._titles if threads else ():
            leaf = self._steps.get(str(line.get("leafUuid")))
            named = (t for t in threads if t.id == line.get("sessionId"))
            thread = leaf.thread if leaf else next(named, threads[0])
            thread.titles[line["type"]] = read_title(line.get(_TITLES[line["type"]]))
        for thread in threads:
            title = next(filter(None, map(thread.titles.get, reversed(_TITLES))), "")
            created = next(iter(thread.links.values())).messages[0].extra.get("at")
            tree = Tree(source=NAME, id=thread.id, title=title, created=created)
            yield grow(tree, thread.links, thread.last_seen)

    def _parent(self, line: Mapping[str, Any]) -> _Step:
        session = read_id(line.get("sessionId") or line.get("session_id"))
        parent = self._steps.get(line.get("parentUuid") or line.get("logicalParentUuid") or "")
        agent = None
        if line.get("isSidechain"):
            agent = line.get("agentId") or line.get("uuid")
            if parent and parent.thread is self._threads.get((session, None)):
                parent = None
        if parent:
            parent.thread.is_linked = True
            if session and not agent:  # a resumed session opens with the lines of the old one
                parent.thread.id = session
            return parent
        id = read_id(f"{session}-{agent}") if agent else session
        thread = self._threads.setdefault((session, agent), _Thread(id))
        is_root = line.get("parentUuid", "") is None and not line.get("isCompactSummary")
        is_rewind = is_root and thread.is_linked and line["type"] == "user"
        # Otherwise a line whose parent is not in the file follows the one before it.
        return _Step(thread) if is_rewind or not thread.newest else thread.newest

    def _add_message(self, line: Mapping[str, Any], parent: _Step) -> _Step:
        thread, given = parent.thread, line["message"]
        messages = anthropic.read({"role": line["type"], **given})
        stamped(messages, line.get("timestamp"), given.get("model"))
        if line.get("isMeta") or line.get("isCompactSummary"):
            messages = [as_note(m) if m.role == "user" else m for m in messages]
        messages = [new for message in messages for new in apart_from_markup(message)]
        reply = given.get("id") if messages[0].role == "assistant" else None
        if reply in thread.replies or (messages[0].role == "tool" and parent.id):
            step = thread.replies.get(reply or "", parent)
            _extend(thread.links[step.id].messages, messages)
        else:
            step = _Step(thread, str(line.get("uuid") or len(thread.links)))
            thread.links[step.id] = Link(parent.id, messages)
            if reply:
                thread.replies[reply] = step
        thread.last_seen = step.id
        return step


def _extend(step: list[NewMessage], messages: list[NewMessage]) -> None:
    for message in messages:
        if message.role == step[0].role == "assistant":
            parts = [*_parts(step[0]), *_parts(message)]
            step[0] = NewMessage.of("assistant", simplest(parts), **step[0].extra)
        else:
            step.append(message)


def _parts(message: NewMessage) -> list[Part]:
    """Without the blank line that a reply often opens with, before its thinking."""
    if isinstance(message.content, str):
        return [TextPart(text=message.content)] if message.content.strip() else []
    return list(message.content)
