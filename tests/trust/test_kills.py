"""SIGKILL at random points. `TURNLOG_KILLS=500` makes a long run of it."""

import os
import random
import subprocess
import sys
import time
from collections import Counter
from itertools import takewhile

import pytest

import turnlog
from tests.provider import HANG, calls, says
from tests.talk import kinds, of_type, sql
from tests.trust.victim import BATCH, JOBS

KILLS = int(os.environ.get("TURNLOG_KILLS", len(JOBS)))


def start(*arguments):
    return subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_kill_loses_nothing_acknowledged_and_leaves_no_half_batch(store, seed):
    job, rng = JOBS[seed % len(JOBS)], random.Random(seed)
    with start("-m", "tests.trust.victim", store, job) as victim:
        lines = list(takewhile(lambda line: line != "ready\n", victim.stdout))
        time.sleep(rng.uniform(0, 0.25))
        victim.kill()
        lines += victim.stdout.readlines()
    assert victim.returncode == -9
    with turnlog.open(store) as log:
        assert log.verify().problems == []
        if lines:
            history = log.find(lines[0].split()[0]).history()
            assert {int(line.split()[1]) for line in lines} <= {message.seq for message in history}
            batches = Counter(m.metadata["batch"] for m in history if m.metadata)
            assert set(batches.values()) <= {BATCH}
        after_the_kill = log.sessions(), log.search("garden", None), log.usage()
        log.rebuild()
        assert (log.sessions(), log.search("garden", None), log.usage()) == after_the_kill
        log.conversation("next").add("user", "Still writable")


ASKER = """
import sys, time, turnlog
def transfer() -> str:
    print("running", flush=True)
    time.sleep(60)
log = turnlog.open(sys.argv[1], model=turnlog.find_model("openai:x", base_url=sys.argv[2]))
log.conversation("a").ask("Hi", tools=[transfer])
"""


def test_a_reply_whose_process_died_is_failed_with_its_text_and_frees_its_conversation(
    opened, store, provider
):
    log = opened(store, model=provider.model())
    provider.will(says("Saved so far", HANG))
    with start("-c", ASKER, store, provider.url) as asker:
        assert provider.hanging.wait(30)
        while not of_type(log.find("a"), "reply.progressed"):
            time.sleep(0.05)
        asker.kill()
    chat = log.find("a")
    assert (chat.history()[-1].status, chat.history()[-1].text) == ("streaming", "Saved so far")
    assert chat.ask("Again").status == "completed"  # which waits out the lease
    assert [(m.text, m.status) for m in chat.history()[1:3]] == [
        ("Saved so far", "failed"),
        ("Again", "completed"),
    ]


def test_a_call_cut_short_by_a_crash_is_unknown_and_not_run_again(
    opened, store, provider, monkeypatch
):
    provider.will(calls(("transfer", {})))
    with start("-c", ASKER, store, provider.url) as asker:
        assert asker.stdout.readline() == "running\n"
        asker.kill()
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() + 8 * 10**9)
    chat = opened(store, model=provider.model()).find("a")
    assert (chat.history()[-1].status, chat.history()[-1].text) == ("failed", "")
    chat.ask("Well?", tools=[turnlog.Tool(lambda: pytest.fail("run again"), "transfer")])
    assert [m.parts[0].outcome for m in chat.history() if m.role == "tool"] == ["unknown"]
    assert "Whether it took effect is unknown" in provider.last_text
    assert kinds(chat).count("turn.started") == 2


WRITER = """
import sys, turnlog
sys.stdin.readline()
with turnlog.open(sys.argv[1], policy=turnlog.Policy(max_tokens=600)) as log:
    for n in range(40):
        log.conversation("shared").prepare(f"{sys.argv[2]}-{n}")
        log.conversation(f"own-{sys.argv[2]}").add("user", f"{n} " + "padding " * 900)
        if n % 10 == 0:
            log.sessions(3), log.search("padding", 1)
"""


def test_eight_processes_on_one_store_get_one_order_and_lose_nothing(opened, store):
    command = [sys.executable, "-c", WRITER, store]
    writers = [subprocess.Popen([*command, str(n)], stdin=subprocess.PIPE) for n in range(8)]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(120) for writer in writers] == [0] * 8
    log = opened(store)
    shared = [message.text.split("-") for message in log.find("shared").history()]
    for n in map(str, range(8)):
        assert [int(k) for writer, k in shared if writer == n] == list(range(40))
    assert sorted(session.messages for session in log.sessions()) == [40] * 8 + [320]
    assert log.verify().ok
    if "://" not in store:
        assert sql(store, "PRAGMA integrity_check") == [("ok",)]
