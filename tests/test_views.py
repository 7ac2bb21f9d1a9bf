"""Projections of one's own."""

import json
import threading
from pathlib import Path
from typing import ClassVar

import pytest

import turnlog
from tests.talk import small_talk, sql


class Words(turnlog.View):
    name = "words"
    tables: ClassVar = {"words": turnlog.Table({"role": str, "words": int}, key=["role"])}
    events = (turnlog.MessageAdded,)

    def apply(self, change):
        change.add("words", {"role": change.event.role}, words=len(change.event.text.split()))
        if change.event.text == "boom":
            raise ValueError("cannot count that")


def total(log, view=None):
    return log.query(view or Words(), "SELECT CAST(SUM(words) AS INT) AS n FROM words")[0]["n"]


def test_a_view_catches_up_from_where_it_stopped_and_drops_deleted_conversations(opened, store):
    log = opened(store)
    log.conversation("a").add("user", "one two")
    assert total(log) == 2
    log.conversation("b").extend([{"role": "user", "content": "x"}] * 4_500)
    assert total(opened(store)) == 4_502
    log.find("b").delete()
    assert log.query(Words(), "SELECT role FROM words WHERE words > ?", [1]) == [{"role": "user"}]
    assert total(log) == 2


def test_a_new_version_is_built_again(any_log):
    class Doubled(Words):
        version = 2

        def apply(self, change):
            super().apply(change)
            super().apply(change)

    any_log.conversation("a").add("user", "one two")
    assert [total(any_log, view) for view in (Words(), Doubled(), Doubled())] == [2, 4, 4]


def test_a_view_that_raises_stops_before_the_event_and_harms_nothing(any_log, store):
    chat = any_log.conversation("a")
    for text in ("one two", "boom", "three"):
        chat.add("user", text)
    for _ in range(2):
        with pytest.raises(
            turnlog.ProjectionFailed,
            match=r"words stopped at event 3 .* conversation a: ValueError",
        ):
            any_log.catch_up(Words())
        assert sql(store, "SELECT words FROM words") == [(2,)]
    chat.add("user", "Still writable")
    assert any_log.sessions()[0].messages == 4


def test_a_view_cannot_take_the_logs_tables(any_log):
    class Greedy(Words):
        tables: ClassVar = {"events": turnlog.Table({"x": int})}

    any_log.conversation("a").add("user", "Hi")
    with pytest.raises(turnlog.StoreError, match="it is taken"):
        any_log.catch_up(Greedy())
    assert any_log.verify().events == 2


def test_a_view_follows_another_processes_writes(any_log, store, cli):
    stop = threading.Event()
    following = any_log.follow(Words(), stop, interval=0.01)
    assert next(following) == 0
    cli("add", "a", "user", "one two three", TURNLOG_DB=store)
    assert next(following) and sql(store, "SELECT words FROM words") == [(3,)]
    stop.set()
    assert list(following) == []


def test_a_fold_goes_over_one_conversation_and_names_where_it_stops(log):
    chat = log.conversation("a")
    chat.extend(small_talk(4))
    assert chat.fold(lambda seqs, event: [*seqs, event.seq], [], after=1, at=4) == [2, 3, 4]
    with pytest.raises(turnlog.ProjectionFailed, match=r"event 1 \(conversation.started\)"):
        chat.fold(lambda total, event: total + event.tokens, 0)


def test_a_view_runs_and_rebuilds_from_the_command_line(log, cli, path):
    log.conversation("a").add("user", "one two")
    Path("mine.py").write_text("from tests.test_views import Words")
    assert json.loads(cli("view", "mine:Words", "--json").out)[0]["words"] == 2
    sql(path, "UPDATE words SET words = 99")
    cli("rebuild", "mine:Words")
    assert cli("view", "mine:Words", "--sql", "SELECT words FROM words").out.split() == [
        "words",
        "2",
    ]
    assert "cannot load" in cli("view", "mine:Nothing", status=1).err
