"""Each rule of the context, alone. A token here is a character."""

import pytest

import turnlog
from turnlog import MessageAdded, ToolCall, ToolResult
from turnlog.engine.model.events import HistorySummarized, TurnGuided
from turnlog.engine.request.text import Text
from turnlog.projections.context.entry import Entry
from turnlog.projections.context.rules import pairing
from turnlog.projections.context.rules.caps import capped
from turnlog.projections.context.rules.clipping import with_longest_results
from turnlog.projections.context.rules.exchanges import Exchanges
from turnlog.projections.context.rules.giving_way import Yielding, give_way
from turnlog.projections.context.rules.passages import passages_within
from turnlog.projections.context.rules.quotes import Quotes
from turnlog.projections.context.rules.summary import Summary, summary_within

BEFORE_THE_QUESTION = Exchanges(asked=99, preserved=2, is_whole=True)


def message(seq, role, content):
    return MessageAdded(seq=seq, at=0, role=role, content=content)


def talk(count):
    """Entries of 100 tokens, from seq 1, user first."""
    roles = ["user", "assistant"] * count
    return [Entry(message(n + 1, roles[n], "x" * 96), len) for n in range(count)]


def calling(seq, *ids):
    return Entry(message(seq, "assistant", [ToolCall(id=id, name=f"f{id}") for id in ids]), len)


def result(seq, id, text="found", name=None):
    return message(seq, "tool", [ToolResult(call_id=id, name=name, text=text)])


def seqs(entries):
    return [entry.seq for entry in entries]


def summary(length):
    event = HistorySummarized(seq=50, at=0, covers=[(1, 2)], text="s" * length)
    return summary_within(Summary(event, Text(event.text)), 10_000, len)


@pytest.mark.parametrize(
    ("given", "is_adjacent", "call"),
    [
        (result(5, "b"), False, 1),
        (result(5, "z"), True, None),
        (result(5, ""), True, 0),
        (result(5, "", name="fb"), True, 1),
        (result(5, ""), False, None),
    ],
)
def test_only_a_result_that_names_no_call_is_paired_by_position(given, is_adjacent, call):
    entry = calling(1, "a", "b")
    assert pairing.claims(entry, given, is_adjacent) == (call is not None)
    if call is not None:
        assert pairing.answered(entry, given, is_adjacent).results.index(given) == call


def test_history_is_cut_at_the_start_of_an_exchange():
    assert BEFORE_THE_QUESTION.newest_within(talk(8), 550) == 4
    assert BEFORE_THE_QUESTION._replace(preserved=3).recent_from(talk(8)) == 4


def test_a_cap_does_not_cut_into_the_running_turn():
    policy, in_a_turn = turnlog.Policy(max_history_messages=2), Exchanges(7, 2, True)
    entries = [*talk(6), calling(8, "a"), calling(9, "b")]
    assert seqs(capped(entries, policy, in_a_turn, is_answered=False)) == [5, 6, 8, 9]


def test_long_results_are_clipped_alike_and_short_ones_stay_whole():
    lengths = {1: 3_000, 3: 40, 5: 900}
    entries = [
        calling(seq, "a").with_result(0, result(seq + 1, "a", "x" * length), True)
        for seq, length in lengths.items()
    ]
    clipped = with_longest_results(entries, room=1_000, capacity=4_000)
    assert [entry.clipped() for entry in clipped] == [[2], [], [6]]
    assert clipped[0].result_limit == clipped[2].result_limit


def test_a_passage_is_taken_whole_or_not_at_all():
    passages = [turnlog.Passage(id=str(n), text="x" * size) for n, size in enumerate([50, 900, 50])]
    guidance = TurnGuided(seq=3, at=0, question=1, passages=passages)
    assert passages_within(guidance, room=2_000, capacity=900, count=len).numbers == [0, 2]


@pytest.mark.parametrize(
    ("room", "history", "has_whole_summary", "has_summary"),
    [
        (1_000, [1, 2, 3, 4, 5, 6], True, True),
        (700, [5, 6], True, True),
        (400, [5, 6], False, True),
        (220, [5, 6], False, False),
        (150, [6], False, False),
    ],
)
def test_old_history_gives_way_before_the_summary_and_that_before_recent_messages(
    room, history, has_whole_summary, has_summary
):
    wanted = Yielding(talk(6), summary(300), Quotes())
    kept = give_way(wanted, room, BEFORE_THE_QUESTION, 1_000, len)
    assert seqs(kept.history) == history and kept.tokens <= room
    assert (kept.summary == wanted.summary, bool(kept.summary.event)) == (
        has_whole_summary,
        has_summary,
    )
