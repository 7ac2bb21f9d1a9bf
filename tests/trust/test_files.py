"""A SQLite store under the faults that files have, and the stated limits."""

import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

import turnlog
from tests.talk import small_talk, sql, texts


def python(code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_stores_files_are_private(log, path):
    log.conversation("a").add("user", "Hi")
    log.backup("copy.db")
    files = [f"{path}{end}" for end in ("", "-wal", "-shm")]
    assert [os.stat(file).st_mode & 0o777 for file in (*files, "copy.db")] == [0o600] * 4


def test_commits_are_synced_and_checkpoints_hold_the_write_lock(path, monkeypatch):
    connect, statements = sqlite3.connect, []

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with turnlog.open(path) as log:
        for _ in range(300):
            log.conversation("a").add("user", "padding " * 900)
        assert os.stat(f"{path}-wal").st_size < 2 * 2**20
    checkpoints = [n for n, statement in enumerate(statements) if "wal_checkpoint" in statement]
    assert checkpoints and all(statements[n - 1] == "BEGIN IMMEDIATE" for n in checkpoints)
    settings = ("synchronous = FULL", "fullfsync = ON", "wal_autocheckpoint = 0")
    assert {f"PRAGMA {setting};" for setting in settings} <= set(map(str.strip, statements))
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize("kind", ["text", "database"])
def test_a_file_that_is_not_a_store_is_refused_and_left_alone(path, kind):
    Path(path).write_text("Notes\n" * 50) if kind == "text" else sql(
        path, "CREATE TABLE events (x)"
    )
    before = Path(path).read_bytes()
    with pytest.raises(turnlog.StoreError, match="is not a turnlog store"):
        turnlog.open(path)
    assert Path(path).read_bytes() == before


FULL_DISK = """
import resource, signal, sys, turnlog
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
chat = turnlog.open(sys.argv[1]).conversation("a")
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, -1))
try:
    while True:
        acknowledged = chat.add("user", "padding " * 900).seq
except turnlog.StoreError as error:
    print(error)
print(chat.history()[-1].seq == acknowledged)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
print(chat.add("user", "Room again").seq == acknowledged + 1)
"""


def test_a_full_disk_is_a_typed_error_and_loses_nothing(opened, path):
    error, *checks = python(FULL_DISK, path)
    assert "is the disk full?" in error and checks == ["True", "True"]
    assert opened().verify().ok


READ_ONLY = """
import os, sys, turnlog
with turnlog.open(sys.argv[2]) as other:  # imports all, while the code can still be read
    other.conversation("a").prepare("Hi"), other.catch_up(), other.verify(), other.search("x")
    other.find("a").audit()
if os.geteuid() == 0:
    os.setuid(65534)
with turnlog.open(sys.argv[1]) as log:
    found = len(log.find("a").history()), log.sessions()[0].id, len(log.search("garden"))
    print(*found, log.verify().ok)
    try:
        log.find("a").add("user", "More")
    except turnlog.StoreError as error:
        print(error)
"""


def test_a_read_only_file_reads_in_full_and_refuses_writes(path):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        with turnlog.open(file := f"{folder}/kept.db") as log:
            log.conversation("a").extend(small_talk(4))
        os.chmod(file, 0o444)
        assert python(READ_ONLY, file, path) == [
            "4 a 2 True",
            f"{file} is read-only; nothing was written",
        ]


@pytest.mark.parametrize(
    "damage", ["ALTER TABLE sessions DROP COLUMN title", "DROP TABLE search_streams"]
)
def test_a_damaged_view_repairs_itself(any_log, store, damage):
    chat = any_log.conversation("a")
    chat.add("user", "Garden")
    any_log.catch_up()
    sql(store, damage)
    chat.add("user", "Garden again")
    assert (any_log.sessions()[0].title, len(any_log.search("garden"))) == ("Garden", 2)


def test_a_backup_under_load_is_consistent(any_log, opened, tmp_path):
    stop, writing = threading.Event(), threading.Event()

    def write():
        while not stop.is_set():
            any_log.conversation("a").extend(small_talk(7))
            writing.set()

    (writer := threading.Thread(target=write)).start()
    writing.wait(10)
    try:
        for n in range(3):
            any_log.backup(tmp_path / f"{n}.db")
    finally:
        stop.set()
        writer.join()
    for copy in (opened(str(tmp_path / f"{n}.db")) for n in range(3)):
        history = copy.find("a").history()
        assert len(history) % 7 == 0 and history == any_log.find("a").history(len(history), after=0)
        assert any_log.verify(copy.verify().head).ok


LIMITS = """
import resource, sys, turnlog
chat = turnlog.open(sys.argv[1]).conversation("a")
chat.add("user", "First")
resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20, -1))
resource.setrlimit(resource.RLIMIT_CPU, (20, -1))
deep, loop, wide = {}, {}, ["x"]
for _ in range(100_000):
    deep = {"k": deep}
loop["k"] = loop
for _ in range(40):
    wide = [wide, wide]
big = "x" * 20_000_000
for attempt in (
    lambda: chat.add("user", "x" * (32 * 2**20 + 1)),
    lambda: chat.add("user", [big] * 900),
    lambda: chat.add("user", ["x"] * 1_000_000),
    lambda: chat.add("user", "x", metadata=deep),
    lambda: chat.add("user", "x", metadata=loop),
    lambda: chat.add("user", "x", metadata={"k": wide}),
    lambda: chat.add("user", "x", metadata={"k": [big] * 900}),
    lambda: chat.add("user", "x", key="k" * 513),
):
    try:
        attempt()
    except turnlog.LimitExceeded as error:
        print(error)
"""


def test_each_limit_is_refused_under_a_cap_on_memory_and_time(opened, path):
    refusals = python(LIMITS, path)
    assert len(refusals) == 8 and all("limit" in line or "more than" in line for line in refusals)
    assert texts(opened().find("a").history()) == ["First"]


@pytest.mark.parametrize("value", [float("nan"), 2**70, {1: 2}, b"bytes"])
def test_what_json_would_change_is_refused(log, value):
    with pytest.raises(turnlog.InvalidInput, match="metadata"):
        log.conversation("a").add("user", "Hi", metadata={"k": value})
