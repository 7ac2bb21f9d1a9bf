"""Leaving out what a provider has refused and, in a probe, all but its sample."""

from collections.abc import Collection
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.fates import Fate
from turnlog.engine.model.tokens import attachments_of
from turnlog.engine.request.account import Account
from turnlog.engine.request.context import ContextSpec, Sample
from turnlog.projections.context.entry import Entry


class Withheld(NamedTuple):
    """The seqs of `messages` that are not to be sent, and of those whose `attachments` are not.

    Those in `tail` are sent, but after the context and as the client wrote them.
    """

    messages: Collection[int] = ()
    attachments: Collection[int] = ()
    sample: Sample | None = None
    tail: Collection[int] = ()

    def sends(self, seq: int) -> bool:
        is_out = seq in self.messages or seq in self.tail
        return not is_out and (not self.sample or seq in self.sample.messages)

    def fate_of_unsent(self, seq: int) -> Fate:
        if seq in self.tail:
            return "verbatim"
        return "withheld" if seq in self.messages else "not_needed"

    def attaches(self, seq: int) -> bool:
        return seq not in self.attachments and (not self.sample or self.sample.with_attachments)


def withheld_from(conversation: ConversationAt, spec: ContextSpec) -> Withheld:
    state = conversation.state
    attachments = {seq for model, seq in state.withheld_attachments if model == spec.model}
    return Withheld(set(state.withheld), attachments, spec.sample, spec.tail)


def with_allowed_attachments(entry: Entry, withheld: Withheld) -> Entry:
    if withheld.attaches(entry.seq) or not attachments_of(entry.message.content):
        return entry
    return entry.variant(without_attachments=True)


def without_withheld(entries: list[Entry], withheld: Withheld) -> tuple[list[Entry], Account]:
    """A call and its result need each other, so one that is withheld alone leaves a placeholder."""
    if not any(withheld):
        return entries, []
    kept: list[Entry] = []
    left_out: list[tuple[int, int, Fate]] = []
    for entry in entries:
        seqs = entry.seqs
        unsent = frozenset(seq for seq in seqs if not withheld.sends(seq))
        left_out += [(seq, seq, withheld.fate_of_unsent(seq)) for seq in sorted(unsent)]
        if not unsent:
            kept.append(with_allowed_attachments(entry, withheld))
        elif len(unsent) < len(seqs):
            kept.append(entry.variant(withheld=unsent))
    return kept, left_out
