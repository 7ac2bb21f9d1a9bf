"""From messages that name their parents to a `Tree`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from turnlog.adapters.files.formats.transcript import Node, Tree, read_id
from turnlog.adapters.wire.app_markup import is_note
from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.model.messages import NewMessage
from turnlog.engine.model.parts import text_of


@dataclass(slots=True)
class Link:
    """One of the file's messages. It may be none of ours, or several."""

    parent: str | None
    messages: list[NewMessage]


def grow(tree: Tree, links: Mapping[str, Link], last_seen: str | None) -> Tree:
    """With no `last_seen`, the branch that was written last is the current one."""
    children: dict[str | None, list[str]] = defaultdict(list)
    for id, link in links.items():
        children[link.parent if link.parent in links else None].append(id)
    if last_seen not in links:
        leaves = [id for id in reversed(list(links)) if id not in children]
        last_seen = max(leaves, key=lambda id: _newest_time(links, id), default=None)
    current = _ancestry(links, last_seen)

    def by_turn(parent: str | None) -> list[str]:
        return sorted(children.get(parent, ()), key=current.__contains__)[::-1]

    reached, waiting = 0, [(id, 0, tree.created) for id in by_turn(None)]
    while waiting:
        id, depth, at = waiting.pop()
        reached += 1
        # Notes are numbered apart, so that what is read as one does not change another's id.
        numbers, note_numbers = count(), count()
        for message in links[id].messages:
            n = f"note{next(note_numbers)}" if is_note(message) else next(numbers)
            if (at := message.extra.get("at", at)) is not None:
                message.extra["at"] = at
            if message.role == "system" and id in current and not (depth or is_note(message)):
                tree.system = f"{tree.system}\n\n{text_of(message.content)}".strip()
            else:
                tree.nodes.append(Node(f"{read_id(id)}/{n}", message, depth, id in current))
                depth += 1
        waiting += [(child, depth, at) for child in by_turn(id)]
    if reached < len(links):
        raise InvalidInput("its messages' parents form a loop")
    return tree


def _ancestry(links: Mapping[str, Link], id: str | None) -> set[str]:
    found: set[str] = set()
    while id is not None and id in links and id not in found:
        found.add(id)
        id = links[id].parent
    return found


def _newest_time(links: Mapping[str, Link], id: str) -> int:
    link = links[id]
    messages = link.messages or links.get(link.parent or "", link).messages
    return max((message.extra.get("at", 0) for message in messages), default=0)
