import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.provider import HANG, refuses, says
from tests.talk import rewrite, small_talk


@pytest.fixture
def model(provider):
    return {"TURNLOG_MODEL": "openai:test", "OPENAI_BASE_URL": provider.url}


def test_the_demo_shows_its_story_and_leaves_the_users_store_alone(cli, opened):
    out = cli("demo", COLUMNS="160").out
    assert os.listdir() == []
    for part in (
        "2 compactions",
        "summarized",
        "quoted",
        "[interrupted]",
        "recalled",
        "Verified",
        "Try next",
    ):
        assert part in out
    cli("demo", "--keep", "kept.db")
    chat = opened("kept.db").find("demo")
    assert [request.purpose for request in chat.requests()].count("summary") == 2
    assert not {"summary.failed", "history.truncated"} & {event.type for event in chat.events()}
    (quoting,) = [message for message in chat.history() if message.quotes]
    assert quoting.quotes[0] < chat.summaries()[0].through
    assert "exists already" in cli("demo", "--keep", "kept.db", status=1).err


def test_a_conversation_is_held_and_read_back(cli, model, provider):
    assert (
        cli("chat", "-c", "a", "Hello", "--system", "Be kind", "--user", "ann", **model).out
        == "Reply 1.\n"
    )
    assert (
        cli("chat", "--continue", "--user", "ann", input=b"Two\n\nThree\n", **model).out
        == "Reply 2.\nReply 3.\n"
    )
    assert json.loads(cli("regenerate", "a", "--json", **model).out)["text"] == "Reply 4."
    assert [(s["id"], s["title"]) for s in json.loads(cli("list", "--json").out)] == [
        ("a", "Hello")
    ]
    shown = json.loads(cli("show", "a", "--json").out)
    assert [message["text"] for message in shown[::2]] == ["Hello", "Two", "Three"]
    assert {"seq", "role", "text", "status"} <= set(shown[0])
    then = json.loads(cli("context", "a", "--at", shown[0]["seq"], "--json").out)
    assert then["messages"] == provider.requests[0]["messages"]
    assert (
        json.loads(cli("events", "a", "--json", "--limit", 1).out)[0]["type"]
        == "conversation.started"
    )
    assert json.loads(cli("search", "three", "--json").out)[0]["seq"] == shown[4]["seq"]
    assert json.loads(cli("usage", "--json").out)[0]["calls"] == 4
    assert (
        "verified" in cli("audit", "a", 2).out
        and "prefix held" in cli("audit", "a", 2, "--diff").out
    )
    assert [m["fate"] for m in json.loads(cli("audit", "a", 2, "--json").out)["account"]] == [
        "verbatim"
    ] * 3


def test_conversation_commands_add_events(cli, log):
    cli("create", "a", "--metadata", '{"mode": "quiz"}')
    one, two = (cli("add", "a", "user", text).out.strip() for text in ("One", "Two"))
    for command in (
        *(
            ("rename", "a", "Quiz"),
            ("pin", "a", one),
            ("unpin", "a", one),
            ("edit", "a", two, "Deux"),
        ),
        *(("retract", "a", one), ("configure", "a", "--system", "S"), ("fork", "a", "--id", "b")),
        *(("clear", "a"), ("activate", "a"), ("end", "a"), ("delete", "a"), ("rebuild",)),
    ):
        cli(*command)
    assert [event.type.split(".")[1] for event in log.find("a", deleted=True).events(4)] == [
        *("renamed", "pinned", "unpinned", "withdrawn", "added", "withdrawn"),
        *("changed", "cleared", "activated", "ended", "deleted"),
    ]
    assert [message.text for message in log.find("b").history()] == ["Deux"]
    assert "Forks that now show it as erased: b" in cli("purge", "a").out
    cli("backup", "copy.db")
    assert cli("verify").out == cli("--db", "copy.db", "verify").out


def test_ctrl_c_interrupts_the_reply_and_keeps_its_text(log, model, provider, path):
    provider.will(says("So far", HANG))
    command = [sys.executable, "-m", "turnlog", "chat", "-c", "a", "Hi", "--db", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, **model}) as chat:
        assert chat.stdout.read(6) == b"So far"
        chat.send_signal(signal.SIGINT)
        chat.communicate()
    assert (chat.returncode, log.find("a").history()[-1].status) == (130, "interrupted")


def test_each_error_is_one_line_and_a_failing_status(cli, log, model, provider, path):
    log.conversation("a").extend(small_talk(2))
    Path("notes.txt").write_text("Not a store\n" * 20)
    provider.will(refuses(403, "No\naccess"))
    for arguments, environment, expected in (
        (["chat", "Hi"], {}, "no model is set"),
        (["chat", "Hi", "--model", "opnai:x"], {}, "did you mean 'openai'"),
        (["chat", "-c", "a", "Hi"], model, "openai answered 403: No access"),
        (["show", "nope"], {}, "there is no conversation 'nope'"),
        (["audit", "a", 7], {}, "no request 7"),
        (["list", "--db", "notes.txt"], {}, "is not a turnlog store"),
        (["verify", "--db", "typo.db"], {}, "there is no store at"),
        (["list", "--config", "none.yml"], {}, "cannot read none.yml"),
    ):
        (line,) = cli(*arguments, status=1, **environment).err.splitlines()
        assert expected in line
    rewrite(path, 2, b"Line", b"Lime")
    assert "conversation a, event 2: it was edited" in cli("verify", status=1).out


def test_flags_come_before_the_environment_and_that_before_the_file(cli, model, provider):
    Path("t.yml").write_text("turnlog: {model: 'openai:file', db: file.db}")
    common = {**model, "TURNLOG_CONFIG": "t.yml", "TURNLOG_DB": ""}
    cli("chat", "Hi", "--model", "openai:flag", **common)
    cli("chat", "Hi", **common)
    cli("chat", "Hi", **{**common, "TURNLOG_MODEL": ""})
    assert [body["model"] for body in provider.requests] == ["flag", "test", "file"]
    assert Path("file.db").exists()


def test_control_sequences_in_stored_text_do_not_reach_the_terminal(cli, log, model, provider):
    attack = "word \x1b]0;title\x07 \x9b2J \r\u202e"
    log.conversation("a", system=attack).add("user", attack, speaker=attack)
    provider.will(attack)
    outputs = [cli("chat", "-c", "a", attack, **model).out]
    for command in (
        ["list"],
        ["show", "a"],
        ["events", "a"],
        ["context", "a"],
        ["search", "word"],
        ["audit", "a", 1],
    ):
        outputs += [cli(*command).out, cli(*command, "--json").out]
    assert all("word" in out for out in outputs)
    assert not set("".join(outputs)) & set("\x1b\x07\x9b\r\u202e")
    assert json.loads(cli("show", "a", "--json").out)[0]["text"] == attack


def test_replay_prints_a_table_a_chart_and_json(cli, log):
    log.conversation("a").extend(small_talk(80))
    Path("small.yml").write_text("context: {maxTokens: 600}")
    Path("window.yml").write_text("context: {cleaningStrategy: sliding, recall: false}")
    Path("q.jsonl").write_bytes(
        b'\xef\xbb\xbf{"question": "Line 0 and the weather?", "evidence": [2]}\r\n\r\n'
    )
    arguments = ("replay", "a", "--config", "small.yml", "window.yml", "--questions", "q.jsonl")
    assert [
        (r["name"], r["evidence_share"]) for r in json.loads(cli(*arguments, "--json").out)
    ] == [("small", 1), ("window", 0)]
    assert "billed tokens" in (out := cli(*arguments).out) and "█" in out


def test_bench_times_a_generated_log_or_the_users_own_without_changing_it(cli, log):
    generated = json.loads(cli("bench", "--messages", 300, "--json").out)
    assert {"turn", "warm context", "cold open"} <= {row["work"] for row in generated}
    log.conversation("a").extend(small_talk(20))
    assert "turn" in cli("bench", "a").out
    assert log.find("a").seq == 21


def test_importing_turnlog_and_opening_a_store_loads_nothing_heavy(path):
    code = f"import sys, turnlog; turnlog.open({path!r}).conversation().prepare('Hi')"
    code += "; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "pydantic" in loaded
    assert not loaded & {"typer", "rich", "fastapi", "httpx2", "yaml", "sqlite_utils", "psycopg"}
