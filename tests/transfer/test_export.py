import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import turnlog
from tests.transfer.files import everything, exported, saved, talk, texts
from turnlog import FilePart, ImagePart, Opaque, Reasoning, TextPart, ToolCall, ToolResult

HOSTILE = "\x1b]0;owned\x07 \x9b2J \u202e \x7f \r\u2028\n```\n# Forged\n<script>x</script> ![](//a)"


@pytest.fixture
def other(opened):
    return opened("other.db")


@pytest.fixture
def rich(log):
    chat = log.conversation("rich", user="ann", system="Be brief.", metadata={"tools": [], "a": 1})
    image = ImagePart(url="data:image/png;base64,AAAA", detail="low")
    chat.add("user", [TextPart(text="See"), image, FilePart(file_id="f")], speaker="Ann")
    thought = Reasoning(text="Hm", provider="anthropic", signature="sig")
    call = ToolCall(id="c", name="look", arguments="{not json")
    chat.add("assistant", [thought, Opaque(provider="x", name="y", data="{}"), call])
    chat.add("tool", [ToolResult(call_id="c", text="no", outcome="error"), image])
    chat.add("system", "A note")
    chat.retract(chat.add("user", "withdrawn").seq)
    chat.add("assistant", HOSTILE, metadata={"n": 1}, citations=[{"id": "1"}])
    chat.rename(HOSTILE)
    return chat


def substance(chat):
    messages = [message.model_dump(exclude={"seq"}) for message in chat.history()]
    return chat.title, chat.user, chat.system, chat.metadata, messages


def asked(chat, *questions):
    for question in questions:
        chat.prepare(question, model="m")
        chat.add("assistant", f"re: {question}")
    return chat


def audits(chat):
    found = [chat.audit(request.n) for request in chat.requests()]
    return [(audit.body, audit.verified) for audit in found]


def test_openai_lines_hold_plain_openai_messages(log, cli):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi", "name": "Ann"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "", "tool_call_id": "c"},
    ]
    log.conversation("a").extend(messages)
    log.conversation("gone").add("user", "x")
    log.find("gone").delete()

    (line,) = cli("export").out.splitlines()

    assert json.loads(line)["messages"] == messages


def test_openai_lines_import_back_equal(log, rich, other):
    assert other.import_file(saved(log)).ok

    assert substance(other.find("rich")) == substance(rich)
    assert exported(other) == exported(log)


def test_a_stores_own_export_adds_nothing_to_it(log, rich):
    rich.end()
    log.conversation("rich").extend(talk("again"))

    for format in ("openai", "events"):
        result = log.import_file(saved(log, format=format))
        assert (result.ok, result.unchanged, result.messages) == (True, 2, 0)


def test_an_edit_to_an_exported_message_wins_over_its_details(log, rich, other):
    line = json.loads(exported(log))
    line["messages"][3]["content"] = "redacted"
    Path("edited").write_text(json.dumps(line))

    other.import_file("edited")

    assert texts(other.find("rich"))[2] == "redacted"


def test_markdown_keeps_what_people_wrote_as_text(log, rich):
    page = MarkdownIt().render(exported(log, "rich", "markdown").decode())

    assert set(re.findall(r"<(\w+)", page)) == {"h1", "h2", "p", "pre", "code"}
    assert (page.count("<h1>"), page.count("<h2>")) == (1, 6)
    assert "```\n# Forged\n&lt;script&gt;x&lt;/script&gt; ![](//a)" in page
    assert "withdrawn" not in page


@pytest.mark.parametrize("format", ["openai", "markdown", "events"])
def test_no_export_can_act_on_a_terminal(rich, cli, format):
    out = cli("export", "rich", "--format", format).out

    assert "owned" in out
    assert out.replace("\n", "").isprintable()


def test_a_damaged_conversation_does_not_stop_the_export_of_the_others(log, opened, path):
    for id in "ab":
        log.conversation(id).add("user", f"text of {id}")
    log.close()
    Path(path).write_bytes(Path(path).read_bytes().replace(b'"text of a"', b'["text of"]'))

    with pytest.raises(turnlog.DamagedEvent), open("out", "wb") as out:
        opened().export(out)

    lines = [json.loads(line) for line in Path("out").read_text().splitlines()]
    assert [(line["id"], len(line["messages"])) for line in lines] == [("a", 0), ("b", 1)]


def test_raw_events_give_another_store_an_equal_chain_and_equal_audits(opened, store):
    source = opened("source.db")
    a, b = source.conversation("a", system="Be brief."), source.conversation("b")
    for n in range(25):
        asked(a, f"a{n} {HOSTILE}")
        asked(b, f"b{n}")
    a.add("user", "once", key="k")
    asked(a.fork(id="fork"), "forked")
    target = opened(store)

    assert target.import_file(saved(source, format="events")).ok

    assert target.verify() == source.verify()
    assert target.sessions() == source.sessions()
    for id in ("a", "b", "fork"):
        assert audits(target.find(id)) == audits(source.find(id))
    assert target.find("a").add("user", "once", key="k").seq == a.seq
    assert exported(target, format="events") == exported(source, format="events")


def test_a_fork_carries_what_it_inherits_and_no_more(log, other):
    parent = asked(log.conversation("parent"), "shared")
    fork = asked(asked(parent.fork(id="middle"), "between").fork(id="fork"), "own")
    asked(parent, "private")

    file = saved(log, "fork", "events")

    assert b"private" not in Path(file).read_bytes()
    assert other.import_file(file).ok
    assert (texts(other.find("fork")), audits(other.find("fork"))) == (texts(fork), audits(fork))
    assert other.import_file(saved(log, "parent", "events")).extended == 1
    assert other.verify().ok


def test_purged_events_and_a_deleted_parent_survive_the_trip(log, opened, store):
    source = opened("source.db")
    parent = asked(source.conversation("parent"), "secret", "kept")
    fork = asked(parent.fork(id="fork"), "own")
    source.purge("parent", message=parent.history()[0].seq)
    parent.delete()
    asked(source.conversation("gone"), "secret")
    source.purge("gone")
    target = opened(store)

    for id in ("fork", None):
        assert target.import_file(saved(source, id, "events")).ok
        assert target.verify().ok
        assert [session.id for session in target.sessions()] == ["fork"]
    assert target.find("fork").history() == fork.history()
    assert target.verify().events == source.verify().events


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda lines: [line.replace("re: a", "re: A") for line in lines], "it was edited"),
        (lambda lines: lines[:2] + lines[3:], "it is missing"),
        (lambda lines: lines[:1] + lines[2:], "first event is missing"),
    ],
)
def test_a_spoiled_conversation_and_its_forks_do_not_land(log, other, spoil, problem):
    asked(log.conversation("a"), "a").fork(id="fork")
    asked(log.conversation("b"), "b")
    Path("file").write_text("\n".join(spoil(exported(log, format="events").decode().splitlines())))

    result = other.import_file("file")

    assert problem in str(result.problems)
    assert (everything(other), other.verify().ok) == ([["b", "re: b"]], True)


def test_raw_events_that_were_cut_off_say_so(log, other):
    asked(log.conversation("a"), "a")
    Path("file").write_bytes(b"\n".join(exported(log, format="events").splitlines()[:-2]))

    assert "last line is missing" in str(other.import_file("file").problems[0])


def test_raw_events_never_mix_with_another_history(log, other):
    for id in ("diverged", "purged"):
        asked(log.conversation(id), "first")
    other.import_file(saved(log, format="events"))
    for store, words in ((log, "theirs"), (other, "ours")):
        asked(store.conversation("diverged"), words)
        asked(store.conversation("namesake"), words)
    log.purge("purged", message=2)
    before = other.verify().head

    result = other.import_file(saved(log, format="events"))

    assert {problem.place.split()[1] for problem in result.problems} == {
        "diverged",
        "purged",
        "namesake",
    }
    assert other.verify().head == before


def test_older_raw_events_do_not_bring_back_what_was_purged(log):
    asked(log.conversation("a"), "secret")
    file = saved(log, format="events")
    log.purge("a")

    assert log.import_file(file).unchanged == 1
    assert b"secret" not in exported(log, format="events")


def test_raw_events_cannot_be_given_to_another_user(log, rich, other):
    result = other.import_file(saved(log, format="events"), user="bob")

    assert (result.ok, other.sessions()) == (False, [])
