import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnlog
from tests.transfer.files import chatgpt, everything, only, talk, texts, write, write_lines

FIRST = "root>q1 q1>a1 a1>q2 q2>a2"


def lists(*talks, **fields):
    return write_lines({"messages": talk(*texts), **fields} for texts in talks)


def tree(edges=FIRST, current="a2", **about):
    return write([chatgpt(edges, current, **about)])


def adds_nothing(log, file):
    before = log.verify().head
    return log.import_file(file).ok and log.verify().head == before


def test_identical_conversations_are_all_kept_and_none_is_added_again(any_log):
    file = lists("ab", "ab", "a", "ab")

    assert any_log.import_file(file).new == 4
    assert adds_nothing(any_log, file)
    assert any_log.import_file(lists("ab", "ab", "a", "ab", "ab")).new == 1


def test_a_newer_file_adds_only_its_new_conversations_and_messages(any_log):
    any_log.import_file(lists("ab", "ac"))

    result = any_log.import_file(lists("ad", "abef", "ac"))

    assert (result.new, result.extended, result.unchanged, result.messages) == (1, 1, 1, 4)
    assert sorted(map("".join, everything(any_log))) == ["abef", "ac", "ad"]
    assert adds_nothing(any_log, lists("ab", "ac"))


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=4), max_size=3)
)
def test_whatever_came_before_a_file_is_held_whole_and_adds_nothing_twice(files):
    with turnlog.open(f"{os.urandom(8).hex()}.db") as log:
        for talks in files:
            log.import_file(lists(*talks))
            held = list(map("".join, everything(log)))
            assert all(sum(h.startswith(t) for h in held) >= talks.count(t) for t in talks)
            assert adds_nothing(log, lists(*talks))


def test_conversations_that_merely_share_an_id_stay_apart(log):
    log.import_file(lists("ab", "cd", id=1))
    log.import_file(lists("ax", id=1))

    assert everything(log) == [["a", "b"], ["c", "d"], ["a", "x"]]
    assert adds_nothing(log, lists("ax", "cd", "ab", id=1))


@pytest.mark.parametrize("file", [lambda: lists(["q1", "a1"], id="c1"), tree])
def test_an_import_never_writes_into_a_conversation_that_it_did_not_start(log, file):
    log.conversation("c1").add("user", "q1")

    assert log.import_file(file()).new == 1
    assert texts(log.find("c1")) == ["q1"]
    assert adds_nothing(log, file())


@pytest.mark.parametrize("file", [lambda: lists("ab", id="c1"), lambda: lists("ab"), tree])
def test_each_user_gets_a_conversation_of_their_own(log, file):
    for user in ("ann", "bob", "ann", "bob"):
        log.import_file(file(), user=user)

    assert [session.user for session in log.sessions()] == ["bob", "ann"]


def test_a_deleted_conversation_stays_deleted(log):
    for file in (lists("ab"), tree()):
        log.import_file(file)
        only(log).delete()
    log.conversation("c1").add("user", "its id, used again")

    assert log.import_file(lists("abcd")).deleted == 1
    assert log.import_file(tree(f"{FIRST} a2>q3", "q3")).deleted == 1
    assert everything(log) == [["its id, used again"]]


def test_an_ended_conversation_reports_what_it_cannot_take(log):
    log.import_file(tree())
    only(log).end()

    assert adds_nothing(log, tree())
    assert "was ended" in str(log.import_file(tree(f"{FIRST} a2>q3", "q3")).problems[0])


def test_a_newer_export_moves_to_the_branch_that_is_now_current(any_log):
    grown = f"{FIRST} a1>q3 q3>a3"
    any_log.import_file(tree())

    result = any_log.import_file(tree(grown, "a3"))

    assert (result.extended, result.messages) == (1, 2)
    assert texts(only(any_log)) == ["q1", "a1", "q3", "a3"]
    assert adds_nothing(any_log, tree(grown, "a3"))
    assert adds_nothing(any_log, tree()), "the older export"

    any_log.import_file(tree(f"{grown} a2>q4 q1>a9", "q4"))

    assert texts(only(any_log)) == ["q1", "a1", "q2", "a2", "q4"]
    assert only(any_log).message_count == 5
    assert adds_nothing(any_log, tree(f"{grown} a2>q4 q1>a9", "q4"))


def test_a_reply_that_was_still_being_written_is_replaced_by_the_whole(log):
    early = chatgpt(FIRST, "a2")
    early["mapping"]["a2"]["message"]["content"]["parts"] = ["a"]
    log.import_file(write([early]))

    log.import_file(tree())

    assert texts(only(log)) == ["q1", "a1", "q2", "a2"]


def test_what_the_user_changed_since_is_not_undone(log):
    log.import_file(tree())
    chat = only(log)
    _, a1, q2, _ = chat.history()
    chat.rename("Mine")
    chat.retract(a1.seq)
    chat.add("user", "local")
    log.purge("c1", message=q2.seq)

    assert adds_nothing(log, tree())
    assert log.import_file(tree(f"{FIRST} a2>q3", "q3")).messages == 1
    assert (chat.title, texts(chat)) == ("Mine", ["q1", "", "a2", "local", "q3"])


def test_a_purged_message_of_a_list_does_not_come_back(log):
    log.import_file(lists(["hello", "secret"]))
    log.purge(only(log).id, message=only(log).history()[1].seq)

    assert adds_nothing(log, lists(["hello", "secret"]))


def test_a_write_during_an_import_stops_that_conversation_and_is_reported(log):
    file, _ = one_long()

    def interlope(done, total):
        if log.sessions():
            only(log).add("user", "meanwhile")

    result = log.import_file(file, progress=interlope)

    assert "someone else wrote" in str(result.problems)
    assert (texts(only(log))[-1], log.verify().ok) == ("meanwhile", True)


def many_small():
    return lists(*([f"q{n % 200}"] * 40 for n in range(400))), 400


def one_long():
    return lists([f"q{n}" for n in range(16_000)]), 1


def one_branching():
    edges = ["root>q0"]
    for n in range(1, 16_000):
        edges += [f"q{n - 1}>q{n}", *([f"q{n}>aside{n}"] if n % 500 == 0 else [])]
    return tree(" ".join(edges), "q15999"), 1


def raw_events():
    with turnlog.open("source.db") as source, open("events.jsonl", "wb") as out:
        source.import_file(many_small()[0])
        source.purge(source.sessions()[-1].id, message=2)  # first erased, and warranted last
        source.export(out, format="events")
    return "events.jsonl", 400


def has_events(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT 1 FROM events LIMIT 1").fetchall()


@pytest.mark.parametrize("make", [many_small, one_long, one_branching, raw_events])
def test_an_import_that_is_killed_verifies_and_is_finished_by_running_it_again(log, path, make):
    file, conversations = make()
    command = [sys.executable, "-m", "turnlog", "import", "--db", path, file]
    with subprocess.Popen(command) as importing:
        while not has_events(path) and importing.poll() is None:
            time.sleep(0.005)
        importing.kill()
    killed = log.verify()

    result = log.import_file(file)

    assert killed.ok
    assert result.ok
    assert 0 < result.messages < 16_000, "the kill came in the middle"
    assert log.verify().ok
    assert [s.messages for s in log.sessions()] == [16_000 // conversations] * conversations
    if conversations == 1:
        assert texts(only(log)) == [f"q{n}" for n in range(16_000)]
