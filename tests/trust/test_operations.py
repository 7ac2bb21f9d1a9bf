"""What operators and their machines do to a store in the ordinary course of things."""

import io
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnlog
from tests.conftest import needs
from tests.provider import says
from tests.talk import rewrite, small_talk, sql, texts
from tests.trust.restoring import restore
from tests.trust.test_erasure import Copies
from tests.trust.test_files import python


@pytest.mark.parametrize("others_wrote", [0, 1, 7, 100])
@pytest.mark.parametrize("reads_first", [False, True])
def test_a_process_goes_on_from_where_a_restored_store_stands(
    opened, store, provider, others_wrote, reads_first
):
    log = opened(store, model=provider.model())
    chat = log.conversation("a")
    chat.ask("Kept")
    log.backup("backup.db")
    chat.extend(small_talk(7))
    restore(store, "backup.db")
    others = [{"role": "user", "content": "Other"}] * others_wrote
    opened(store).conversation("a").extend(others)

    expected = ["Kept", "Reply 1.", *["Other"] * others_wrote]
    if reads_first:
        assert texts(chat.history()) == expected
    chat.ask("Next")
    assert texts(opened(store).find("a").history()) == [*expected, "Next", "Reply 2."]
    assert "Line 0" not in provider.last_text and log.verify().ok


def test_a_conversation_that_a_restore_took_says_so_and_starts_anew(any_log, store, caplog):
    any_log.backup("backup.db")
    chat = any_log.conversation("a")
    chat.add("user", "Lost")
    restore(store, "backup.db")
    with pytest.raises(turnlog.ConversationClosed, match="gone back"):
        chat.add("user", "More")
    assert any_log.conversation("a").add("user", "Anew").seq == 2 and any_log.verify().ok
    assert "the store has gone back" in caplog.text


@pytest.mark.parametrize("gone", [[""], ["", "-wal", "-shm"], ["-wal"]])
def test_no_write_is_acknowledged_to_a_deleted_file(log, path, gone):
    chat = log.conversation("a")
    chat.add("user", "First")
    for ending in gone:
        os.unlink(path + ending)
    for _ in range(3):
        with pytest.raises(turnlog.StoreError, match="deleted or replaced"):
            chat.add("user", "More")


@pytest.mark.parametrize("writes_again", [False, True])
def test_a_backup_moved_over_a_live_store_is_unharmed_and_so_is_the_store(
    log, opened, path, writes_again
):
    chat = log.conversation("a")
    chat.add("user", "In the backup")
    log.backup("backup.db")
    chat.extend(small_talk(300))
    os.replace(path, "aside.db")
    os.replace("backup.db", path)
    if writes_again:
        with pytest.raises(turnlog.StoreError, match="deleted or replaced"):
            chat.add("user", "More")
    else:
        log.close()

    restored = opened()
    restored.find("a").add("user", "After")
    log.close()
    assert texts(restored.find("a").history()) == ["In the backup", "After"]
    assert restored.verify().ok and sql(path, "PRAGMA integrity_check") == [("ok",)]
    assert opened("aside.db").find("a").message_count == 301


@pytest.mark.skipif(sys.platform != "linux", reason="needs extended attributes")
def test_a_backup_moved_into_place_is_not_opened_beside_the_old_files_wal(log, path, cli):
    log.conversation("a").add("user", "In the backup")
    log.backup("backup.db")
    log.conversation("a").extend(small_talk(300))
    subprocess.run(f"mkdir copied && cp -a {path}* copied", shell=True, check=True)
    os.replace("backup.db", path)

    assert "belongs to the file that was there" in cli("add", "a", "user", "Lost", status=1).err

    log.close()
    assert cli("show", "a").out.count("In the backup") == 1 and cli("verify")
    assert "Line 299" in cli("show", "a", "--db", "copied/chat.db").out


def test_a_query_cannot_make_a_file(log):
    with pytest.raises(turnlog.StoreError):
        log.query(Copies(), "ATTACH 'other.db' AS other")
    assert not os.path.exists("other.db")


def test_a_backup_is_not_put_beside_another_files_wal(log, path):
    log.conversation("a").add("user", "Hi")
    shutil.copy(f"{path}-wal", "restored.db-wal")
    with pytest.raises(turnlog.InvalidInput, match=r"restored\.db-wal exists"):
        log.backup("restored.db")


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM events",
        "DELETE FROM copies",
        "DROP TABLE names",
        "COMMIT; DELETE FROM events",
        "WITH gone AS (DELETE FROM events RETURNING 1) SELECT * FROM gone",
        "VACUUM INTO 'leak.db'",
    ],
)
def test_a_query_only_reads(any_log, statement):
    any_log.conversation("a").add("user", "Hi")
    with pytest.raises(turnlog.TurnlogError):
        any_log.query(Copies(), statement)
    assert any_log.query(Copies(), "SELECT text FROM copies") == [{"text": "Hi"}]
    assert any_log.find("a").message_count == 1 and not os.path.exists("leak.db")


@pytest.mark.filterwarnings("ignore:.*stops at event")
@pytest.mark.parametrize("later", [6, 200])
def test_the_good_part_of_a_damaged_conversation_stays_usable(opened, store, cli, later):
    with turnlog.open(store) as log:
        added = log.conversation("a").extend(small_talk(4 + later))
        log.find("a").retract(added[0].seq)
    good, damaged = texts(added[1:4]), added[4].seq
    rewrite(store, damaged, b'"role"', b'"ro')
    log = opened(store)
    chat, stops = log.find("a"), f"a stops at event {damaged}"

    assert texts(chat.history(before=damaged)) == good
    shown = cli("show", "a", "--json", "--db", store, status=1)
    assert [message["text"] for message in json.loads(shown.out)] == good and stops in shown.err
    with pytest.raises(turnlog.DamagedEvent, match=stops):
        log.export(out := io.BytesIO(), "a")
    assert [message["content"] for message in json.loads(out.getvalue())["messages"]] == good
    with pytest.warns(UserWarning, match=f"stops at event {damaged}"):
        assert [hit.seq for hit in log.search("Line 2")] == [added[2].seq]

    fork = chat.fork(added[3].seq)
    fork.prepare("Go on")
    assert texts(fork.history()) == [*good, "Go on"]
    if chat.damage:
        assert texts(chat.fork().history()) == good


FORKING = """
import os, sys, threading, turnlog
log = turnlog.open(sys.argv[1], model=turnlog.find_model("openai:x", base_url=sys.argv[2]))
log.conversation("parent").ask("Before"), log.sessions()
stop = threading.Event()
def write_on():
    while not stop.is_set():
        log.conversation("busy").add("user", "More"), log.sessions(1)
(busy := threading.Thread(target=write_on, daemon=True)).start()
children = []
for n in range(4):
    if not (child := os.fork()):
        log.conversation(f"child {n}").ask("Hi")
        assert log.sessions() and log.search("Hi")
        if n % 2:
            log.close()
        sys.exit()
    children.append(child)
print([os.waitpid(child, 0)[1] for child in children])
stop.set(), busy.join()
print(log.conversation("parent").ask("After").status, len(log.sessions()), log.verify().ok)
"""


def test_a_log_works_on_both_sides_of_a_fork(store, provider):
    assert python(FORKING, store, provider.url) == ["[0, 0, 0, 0]", "completed 6 True"]


DAEMON = """
import os, sys, turnlog
log = turnlog.open(sys.argv[1])
log.conversation("a").add("user", "From the parent")
done, parent_is_alive = os.pipe()
if os.fork():
    log.close()
    sys.exit()
os.close(parent_is_alive), os.read(done, 1)
log.conversation("a").add("user", "From the child")
os._exit(0)
"""


def test_a_childs_writes_outlast_its_parent(opened, store):
    python(DAEMON, store)
    assert texts(opened(store).find("a").history()) == ["From the parent", "From the child"]


@pytest.mark.parametrize("step", [10, -10, 86_400])
def test_a_clock_step_during_a_summary_does_not_end_the_turn(
    opened, store, provider, monkeypatch, step
):
    real = time.time_ns

    def after_the_step(_):
        monkeypatch.setattr(time, "time_ns", lambda: real() + step * 10**9)
        return says("A summary")

    chat = opened(store, model=provider.model(), policy=turnlog.Policy(max_tokens=700)).create()
    chat.extend(small_talk(40))
    provider.summaries.append(after_the_step)
    assert chat.ask("Hi").status == "completed" and chat.summaries()


def test_a_clock_step_does_not_let_another_process_end_a_turn(opened, store, provider, monkeypatch):
    provider.will(says("Still ", release := threading.Event(), "here"))
    real = time.time_ns
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(opened(store, model=provider.model()).conversation("a").ask, "Hi")
        assert provider.hanging.wait(30)
        monkeypatch.setattr(time, "time_ns", lambda: real() + 10 * 10**9)
        opened(store).find("a").rename("Renamed")
        release.set()
        assert reply.result().status == "completed"


FULL_DISK = """
import resource, signal, sys, turnlog
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
log = turnlog.open(sys.argv[1])
if sys.argv[2] == "built":
    log.catch_up()
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, -1))
added = 0
for size in (900, 1):
    try:
        while True:
            log.conversation("a").add("user", "garden " * size)
            added += 1
    except turnlog.StoreError:
        pass
print(log.sessions()[0].messages == added == len(log.search("garden", None)), log.usage())
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
log.conversation("b").add("user", "garden")
print(len(log.sessions()), len(log.search("garden", None)) == added + 1)
"""


@pytest.mark.parametrize("views", ["built", "not built"])
def test_lists_and_search_are_current_on_a_full_disk(path, views):
    assert python(FULL_DISK, path, views) == ["True []", "2 True"]


OLD_SQLITE = """
import os, sys
sys.setdlopenflags(os.RTLD_LAZY)  # Python names functions of later versions, which we never call
import sqlite3, turnlog
with turnlog.open(sys.argv[1], policy=turnlog.Policy(max_tokens=500)) as log:
    chat = log.conversation("a")
    chat.extend([{"role": "user", "content": f"Garden number {n}"} for n in range(200)])
    chat.prepare("And number 7?"), chat.fork(), log.revoke("x"), log.usage()
    log.purge(matching="number 199")
    print(sqlite3.sqlite_version[:4], len(log.sessions()), len(log.search("garden", None)))
    print(log.verify().ok)
"""


def test_it_works_on_sqlite_3_34(path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", needs("TURNLOG_TEST_OLD_SQLITE", "SQLite 3.34's library"))
    assert python(OLD_SQLITE, path) == ["3.34 2 199", "True"]
