"""A wrong argument is an `InvalidInput` that names it, and never a traceback from deep inside."""

import io
import os
from pathlib import Path

import pytest

import turnlog

NOT_UTF_8 = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize(
    ("named", "call"),
    [
        ("the store", lambda log, chat: turnlog.open(None)),
        ("model", lambda log, chat: turnlog.open("x.db", model=lambda messages: "Hi")),
        ("count_tokens", lambda log, chat: turnlog.open("x.db", count_tokens=None)),
        ("strategy", lambda log, chat: turnlog.open("x.db", strategy="sliding")),
        ("ranker", lambda log, chat: turnlog.open("x.db", ranker=len)),
        ("summarize_ahead", lambda log, chat: turnlog.open("x.db", summarize_ahead_after="1")),
        ("the parameters", lambda log, chat: turnlog.open("x.db", params=3)),
        ("the model", lambda log, chat: turnlog.find_model(None)),
        ("api_key", lambda log, chat: turnlog.find_model("openai:x", api_key=3)),
        ("messages", lambda log, chat: chat.extend(None)),
        ("model", lambda log, chat: chat.prepare("Hi", model=lambda messages: "Hi")),
        ("after", lambda log, chat: chat.events("1")),
        ("after", lambda log, chat: chat.requests(after=None)),
        ("after", lambda log, chat: chat.fold(max, 0, after=None)),
        ("after", lambda log, chat: chat.summaries(None)),
        ("event classes", lambda log, chat: chat.events(of=["message.added"])),
        ("the user", lambda log, chat: log.conversation("a", user=NOT_UTF_8)),
        ("by", lambda log, chat: log.usage(None)),
        ("the view", lambda log, chat: log.query("sessions", "SELECT 1")),
        ("name and tables", lambda log, chat: log.catch_up(turnlog.View())),
        ("progress", lambda log, chat: log.rebuild(progress=True)),
        ("head", lambda log, chat: log.verify(7)),
        ("head", lambda log, chat: log.verify("9" * 5_000 + ":" + "0" * 64)),
        ("'wb'", lambda log, chat: log.export(io.StringIO())),
        ("questions", lambda log, chat: log.replay("a", {}, questions=[3])),
    ],
)
def test_a_wrong_argument_is_named(log, named, call):
    chat = log.conversation("a")
    chat.add("user", "Hello")
    with pytest.raises(turnlog.InvalidInput, match=named):
        call(log, chat)
    assert (chat.seq, Path("x.db").exists()) == (2, False)


def test_the_command_line_names_a_wrong_argument(cli, log):
    log.conversation("a").add("user", "Hello")
    Path("bad.yml").write_text("context:\n  maxTokens: 2020-13-45\n")
    assert "bad.yml" in cli("list", "--config", "bad.yml", status=1).err
    assert "a head is" in cli("verify", "--head", "9" * 5_000 + ":" + "0" * 64, status=1).err
    assert "not valid Unicode" in cli("create", "b", "--user", NOT_UTF_8, status=1).err


def test_a_path_need_not_be_utf_8(cli):
    cli("add", "a", "user", "Hello", "--db", NOT_UTF_8)
    assert "Hello" in cli("show", "a", "--db", NOT_UTF_8).out
