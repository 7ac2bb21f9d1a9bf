"""A purge beside forks, readers, full disks, damage and other people's turns."""

import json
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

import turnlog
from tests.provider import says
from tests.talk import assistant, rewrite, seen, small_talk, sql, texts, user
from tests.trust.canary import CANARY, holds
from tests.trust.test_files import python
from turnlog.adapters.stores import sqlite_scrub


def test_a_fork_made_during_a_purge_does_not_keep_the_text(opened, store):
    purging, forking = opened(store), opened(store)
    chat = purging.conversation("a", policy=turnlog.Policy(max_tokens=100_000))
    secret = chat.extend([user(CANARY), *small_talk(600)])[0]
    chat.prepare("Go on")
    forks, stop, has_forked = [], threading.Event(), threading.Event()

    def fork_on():
        while not stop.is_set() and len(forks) < 60:
            forks.append(forking.find("a").fork())
            forks[-1].prepare("Hello")
            has_forked.set()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(fork_on)
        has_forked.wait(30)
        purging.purge("a", message=secret.seq)
        stop.set()
        running.result()
    assert [fork.id for fork in forks if CANARY in seen(fork.prepare("Again"))] == []
    assert purging.verify().problems == [] and not holds(store)


def test_a_fork_decided_before_a_purge_is_decided_again(opened, store, monkeypatch):
    purging, forking = opened(store), opened(store)
    purging.conversation("a").add("user", CANARY)
    chat, urandom = forking.find("a"), os.urandom

    def purge_first(size):  # a fork draws its stream's id after reading its parent
        monkeypatch.setattr(os, "urandom", urandom)
        purging.purge("a")
        return urandom(size)

    monkeypatch.setattr(os, "urandom", purge_first)
    with pytest.raises(turnlog.NotFound):
        chat.fork(id="late")
    assert purging.sessions() == []


def test_a_busy_conversation_cannot_keep_a_purge_from_landing(opened, store):
    purging, writing = opened(store), opened(store)
    secret = purging.conversation("a").extend([user(CANARY), *small_talk(2_000)])[0]
    stop = threading.Event()

    def write_on():
        while not stop.wait(0.002):
            writing.conversation("a").prepare("More", quote=None)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(write_on)
        try:
            purging.purge("a", message=secret.seq)
        finally:
            stop.set()
        running.result()
    assert not holds(store) and purging.verify().ok


@pytest.mark.parametrize("finish", ["the same purge", "another purge", "upkeep"])
def test_a_purge_that_a_reader_stopped_is_finished_later(log, path, monkeypatch, finish):
    monkeypatch.setattr(sqlite_scrub, "SECONDS_FOR_READERS", 0.3)
    log.conversation("a").add("user", CANARY)
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM events").fetchall()
        with pytest.raises(turnlog.StoreError, match="run the purge again"):
            log.purge("a")
    assert holds(path)

    if finish == "upkeep":
        log.upkeep()
    else:
        assert (log.purge("a") if finish == "the same purge" else log.purge(user="bob")).resumed
    assert not holds(path)
    with pytest.raises(turnlog.NotFound):
        log.purge("a")


FULL_DISK = """
import resource, signal, sys, turnlog
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, -1))
try:
    turnlog.open(sys.argv[1]).purge("a")
except turnlog.StoreError as error:
    print(error)
"""


def test_a_purge_that_a_full_disk_stopped_finishes_when_run_again(cli, path):
    with turnlog.open(path) as log:
        log.conversation("bulk").extend(small_talk(3_000))
        log.conversation("a").add("user", CANARY)
    assert "is the disk full?" in python(FULL_DISK, path)[0] and holds(path)
    assert cli("purge", "a").out == "Finished an earlier purge.\n" and not holds(path)


@pytest.fixture
def large(opened, path, monkeypatch):
    """A store too large to be rewritten as a matter of course, and the statements run on it."""
    connect, statements = sqlite3.connect, []

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA secure_delete = OFF")  # as most builds have it
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with turnlog.open(path) as log:
        log.conversation("image").add("user", [turnlog.ImagePart(url="data:," + "x" * 9_000_000)])
        for n in range(60):
            chat = log.conversation(f"c{n}", user=f"zq7owner{n:02}")
            chat.extend([user(f"zq7secret{n:02} " + "long " * 40 * n), *small_talk(30)])
            chat.prepare("Go on", key=f"zq7key{n:02}")
            log.catch_up()
    return statements


def test_a_large_store_is_scrubbed_without_being_rewritten(large, opened, path):
    log = opened()
    for n in range(0, 60, 6):
        log.purge(matching=f"zq7secret{n:02}")
        log.purge(f"c{n + 1}")
        gone = (f"zq7secret{n:02}", f"secret{n + 1:02}", f"owner{n + 1:02}", f"key{n + 1:02}")
        assert [text for text in gone if holds(path, text)] == []
    assert large.count("VACUUM") < 5 and log.verify().ok
    assert len(log.search("zq7secret59")) == 1


def test_a_stale_copy_in_a_pages_unused_space_is_found_and_removed(large, opened, path):
    ((page,),) = sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'views'")
    with open(path, "r+b") as file:
        file.seek((page - 1) * 4_096 + 1_000)
        file.write(b"zq7secret07")
    opened().purge("c7")
    assert "VACUUM" in large and not holds(path, "zq7secret07")


def test_a_live_turn_outlasts_a_store_that_is_held_for_longer_than_its_lease(
    opened, path, provider, monkeypatch
):
    monkeypatch.setattr("turnlog.engine.decide.lease.LEASE_MS", 500)
    provider.will(says("Still ", release := threading.Event(), "here"))
    asking, other = opened(model=provider.model()), opened()
    with ThreadPoolExecutor(2) as pool, closing(sqlite3.connect(path)) as holder:
        reply = pool.submit(asking.conversation("a").ask, "Hi")
        assert provider.hanging.wait(30)
        holder.execute("BEGIN IMMEDIATE")
        while other.find("a").history()[-1].status == "streaming":
            pass
        renamed = pool.submit(other.find("a").rename, "Renamed")
        with suppress(TimeoutError):
            renamed.result(4)  # longer than a writer listens for
        holder.rollback()
        renamed.result()
        release.set()
        assert (reply.result().status, reply.result().text) == ("completed", "Still here")


def test_a_purge_leaves_the_turn_of_a_fork_that_lacks_the_message_running(opened, store, provider):
    log = opened(store, model=provider.model())
    first, secret = log.conversation("a").extend([user("Hi"), assistant(CANARY)])
    provider.will(says("Still ", release := threading.Event(), "here"))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(log.find("a").fork(first.seq).ask, "Go on")
        assert provider.hanging.wait(30)
        assert opened(store).purge("a", message=secret.seq).forks == []
        release.set()
        assert reply.result().status == "completed"


@pytest.mark.filterwarnings("ignore:.*stops at event", "ignore:.*too damaged to tell")
@pytest.mark.parametrize("seq", [1, 2, 4])
@pytest.mark.parametrize("damage", [(b'"seq"', b'"se'), (b"\t", b"\t{")])
def test_damage_stops_neither_anothers_purge_nor_its_own(opened, store, seq, damage):
    with turnlog.open(store) as log:
        log.conversation("anns", user="ann").extend([user(CANARY, member="ann")] * 3)
    rewrite(store, seq, *damage)
    log = opened(store)
    log.conversation("bobs", user="bob").add("user", "zq7bob")
    log.catch_up()

    assert log.purge(user="bob").conversations == ["bobs"] and not holds(store, "zq7bob")
    log.find("anns").delete()
    assert log.sessions() == [] and log.conversation("anns").add("user", "Anew").seq == 2
    assert log.purge(user="ann").conversations
    assert not holds(store) and log.verify().problems == []


@pytest.mark.filterwarnings("ignore:.*stops at event")
def test_a_damaged_event_that_holds_the_text_is_voided_and_the_conversation_goes_on(opened, store):
    with turnlog.open(store) as log:
        log.conversation("a").extend([user("First"), assistant(CANARY), user("Last")])
    rewrite(store, 3, b'"role"', b'"ro')
    log = opened(store)
    log.purge(matching=CANARY)
    log.find("a").add("assistant", "Mended")
    assert texts(log.find("a").history()) == ["First", "Last", "Mended"]
    assert not holds(store) and log.verify().ok


def imported(log, pin, *more):
    messages = [user("Hello"), assistant("Your PIN?"), user(pin), *more]
    Path("old.json").write_text(json.dumps(messages))
    return log.import_file("old.json")


def test_nothing_confirms_a_guess_at_a_purged_message_of_an_import(opened, store, tmp_path):
    log, guessing = opened(store), str(tmp_path / "guess.db")
    imported(log, "1234")
    imported(opened(guessing), "1234")
    ((digest,),) = sql(guessing, "SELECT fingerprint FROM fingerprints")
    (session,) = log.sessions()
    assert holds(store, digest) and digest not in session.id

    log.purge(session.id, message=log.find(session.id).history()[-1].seq)

    assert not holds(store, digest.removeprefix("import-")) and log.verify().ok
    log.rebuild()
    assert imported(log, "1234").unchanged == imported(log, "4321").unchanged == 1
    assert imported(log, "1234", assistant("Thanks")).extended == 1
    assert texts(log.find(session.id).history()) == ["Hello", "Your PIN?", "", "Thanks"]


@pytest.mark.filterwarnings("ignore:.*stops at event")
def test_a_damaged_summary_that_may_hold_the_text_goes_too(opened, store):
    chat = opened(store, policy=turnlog.Policy(max_tokens=500)).conversation("a")
    secret = chat.add("user", f"Remember, my card is {CANARY} 4111")
    chat.extend(small_talk(20, 1))
    chat.prepare("And now?")
    rewrite(store, chat.summaries()[0].seq, b'"covers"', b'"cov')
    opened(store).purge("a", message=secret.seq)
    assert not holds(store)


def test_a_users_purge_tells_of_a_conversation_whose_owner_cannot_be_read(opened, store):
    opened(store).conversation("a", user="ann").add("user", "Hi")
    rewrite(store, 1, b'"ann"', b'"an')
    with pytest.warns(UserWarning, match="conversation a is too damaged to tell whose"):
        opened(store).purge(user="ann")
