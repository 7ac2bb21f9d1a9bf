"""Which of the window's entries the policy allows at all, whatever room there is."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.log.members import may_see
from turnlog.engine.model.fates import Fate
from turnlog.engine.request.account import Account
from turnlog.projections.context.entry import SEQ, Entry
from turnlog.projections.context.rules.window import Window, late_results
from turnlog.projections.context.rules.withheld import Withheld, without_withheld


class Allowed(NamedTuple):
    """`entries` do not include the question. `left_out` says why the others are missing.

    Once the question `is_answered`, what was for its turn alone is gone.
    """

    entries: list[Entry]
    left_out: Account
    is_answered: bool


def allowed_history(
    conversation: ConversationAt,
    window: Window,
    question: Entry | None,
    member: str | None,
    withheld: Withheld,
) -> Allowed:
    policy, state, entries = conversation.policy, conversation.state, window.entries
    asked = question.seq if question else state.seq + 1
    # A question that is answered again may have other members' messages after it.
    resumed = state.turn if state.turn and state.turn_question == asked else asked
    earlier = entries[: bisect_left(entries, asked, key=SEQ)]
    later = entries[bisect_right(entries, resumed, len(earlier), key=SEQ) :]
    left_out: list[tuple[int, int, Fate]] = [(seq, seq, "unpaired") for seq in window.unpaired]
    if resumed > asked + 2:  # more than its verdict lies between a question and its turn
        left_out.append((asked + 1, resumed, "not_needed"))
    if not policy.include_history:
        left_out.append((max(state.cleared, 1), asked - 1, "history_off"))
        left_out += [(seq, seq, "history_off") for seq in late_results(earlier)]
        earlier = []
    if not policy.include_tool_calls:
        left_out += [span for entry in earlier for span in _spans_of_calls(entry)]
        earlier = [kept for entry in earlier if (kept := _without_calls(entry))]
    if not policy.group_context_sharing:
        left_out.append((window.start, state.seq, "other_member"))
        earlier = [entry for entry in earlier if may_see(policy, member, entry.message)]
        later = [entry for entry in later if may_see(policy, member, entry.message)]
    entries, unsent = without_withheld(earlier + later, withheld)
    return Allowed(entries, [*left_out, *unsent], ends_with_reply(later))


def _without_calls(entry: Entry) -> Entry | None:
    if not entry.calls:
        return entry
    return entry.variant(without_calls=True) if entry.message.text.strip() else None


def _spans_of_calls(entry: Entry) -> Account:
    if not entry.calls:
        return []
    seqs = [result.seq for result in entry.results if result]
    if not entry.message.text.strip():
        seqs.append(entry.seq)
    if entry.is_interleaved:
        return [(seq, seq, "tools_off") for seq in seqs]
    return [(min(seqs), entry.last, "tools_off")] if seqs else []


def ends_with_reply(entries: Sequence[Entry]) -> bool:
    """Whether the assistant has the last word, with no result after it."""
    if not entries or entries[-1].role != "assistant" or entries[-1].calls:
        return False
    for after, before in pairwise(reversed(entries)):
        if before.role != "assistant":
            break
        if before.calls:
            return before.last < after.seq
    return True
