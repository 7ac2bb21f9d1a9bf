"""Recording a tree: its current branch is the history, and every other is added and withdrawn.

A message's key holds the id that the file gave it, which is how a later export is compared.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from turnlog.adapters.files.formats.transcript import Node, Tree, spelled_out
from turnlog.adapters.files.importing.commits import Writing
from turnlog.adapters.wire.app_markup import is_note
from turnlog.engine.decide import exchange, withdrawals
from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.draft import Draft
from turnlog.engine.model.events import MessageAdded, MessagesWithdrawn
from turnlog.engine.model.parts import Content

_KEY = "imported "
_Version = tuple[str, int]
"""A message's id and a hash of its content, since a reply may have grown between two exports."""


@dataclass(slots=True)
class Recorded:
    """What earlier imports of a tree left. `removed` are the ids that a user has since retracted,
    edited or purged, which no import may bring back."""

    versions: set[_Version] = field(default_factory=set)
    shown: list[tuple[_Version, int]] = field(default_factory=list)
    removed: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, conversation: ConversationAt, tree: Tree) -> Recorded:
        recorded, reasons = cls(), _withdrawal_reasons(conversation)
        erased: dict[tuple[str, int | None], int] = defaultdict(int)
        for message in conversation.oldest(MessageAdded):
            if message.erased:
                erased[message.role, message.at] += 1
            elif message.key and message.key.startswith(_KEY):
                version = _version(message.key.split(" ", 2)[2], message.content)
                recorded.versions.add(version)
                if message.seq not in reasons:
                    recorded.shown.append((version, message.seq))
                elif reasons[message.seq] != "branched":
                    recorded.removed.add(version[0])
        if erased:
            recorded._find_erased(erased, tree)
        return recorded

    def _find_erased(self, erased: dict[tuple[str, int | None], int], tree: Tree) -> None:
        """A purge takes the key too, and leaves the role and the time to go by."""
        known = {id for id, _ in self.versions}
        said_at = {at for role, at in erased if role == "user"}
        for node in tree.nodes:
            if (
                is_note(node.message)
                and node.id not in known
                and node.message.extra.get("at") in said_at
            ):
                self.removed.add(node.id)  # it may have been stored as part of that message
            role, at = node.message.role, node.message.extra.get("at")
            candidates = [(role, at)] if at is not None else [m for m in erased if m[0] == role]
            if node.id not in known and (mark := next(filter(erased.get, candidates), None)):
                erased[mark] -= 1
                self.removed.add(node.id)

    def is_newer_than(self, tree: Tree) -> bool:
        known = {id for id, _ in self.versions} | self.removed
        return known > {node.id for node in tree.nodes}


def record_tree(writing: Writing, tree: Tree, recorded: Recorded) -> None:
    nodes = [node for node in tree.nodes if node.id not in recorded.removed]
    staying = _leave_old_branch(writing.draft, [node for node in nodes if node.current], recorded)
    aside: list[tuple[int, int]] = []  # the depth and seq of each message on the open side branch
    for node in nodes:
        _close(writing.draft, aside, node.depth)
        if not aside:
            writing.commit_if_long()
        if node.current:
            if node.id not in staying:
                _add(writing.draft, node)
                writing.messages += 1
        elif _version(node.id, node.message.content) not in recorded.versions:
            aside.append((node.depth, _add(writing.draft, node)))
            writing.branched += 1
    _close(writing.draft, aside, 0)


def _leave_old_branch(draft: Draft, current: list[Node], recorded: Recorded) -> set[str]:
    """Withdraw what is shown and is no longer current. Returns the ids that stay."""
    shown = [
        (version, seq) for version, seq in recorded.shown if version[0] not in recorded.removed
    ]
    staying: set[str] = set()
    for node, (version, _) in zip(current, shown, strict=False):
        if version != _version(node.id, node.message.content):
            break
        staying.add(node.id)
    if stale := shown[len(staying) :]:
        withdrawals.withdraw(draft, "branched", stale[0][1], stale[-1][1])
    return staying


def _add(draft: Draft, node: Node) -> int:
    # With the seq, as a branch that becomes current again is added again, and keys are unique.
    key = f"{_KEY}{draft.state.seq + 1} {node.id}"
    return exchange.add(draft, node.message, key=key).seq


def _close(draft: Draft, aside: list[tuple[int, int]], depth: int) -> None:
    first = 0
    while aside and aside[-1][0] >= depth:
        first = aside.pop()[1]
    if first:
        withdrawals.withdraw(draft, "branched", first, draft.state.seq)


def _withdrawal_reasons(conversation: ConversationAt) -> dict[int, str]:
    reasons: dict[int, str] = {}
    for withdrawal in (
        conversation.newest(MessagesWithdrawn) if conversation.state.withdrawals else ()
    ):
        first, last = withdrawal.span
        reasons |= dict.fromkeys(range(first, last + 1), withdrawal.reason)  # the earliest wins
    return reasons


def _version(id: str, content: Content) -> _Version:
    return id, hash(spelled_out(content))
