"""Finding a text wherever it is stored, and purging it by that text or by its age."""

import base64
import io
import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import anyio
import pytest

import turnlog
from tests.provider import HANG, calls, says
from tests.talk import assistant, call, of_type, result, seen, small_talk, texts, user
from tests.trust.canary import CANARY, holds


def b64(data):
    return base64.b64encode(data).decode()


LONG_AGO = datetime.now(UTC) - timedelta(days=100)


def everywhere(log, provider):
    """Each conversation is named for the one place where it holds the canary."""
    provider.will(calls(("pay", {"card": CANARY})))
    log.conversation("tool_call").ask("Pay", tools=[turnlog.Tool(lambda card: "Paid", "pay")])
    withdrawn = log.conversation("withdrawn")
    withdrawn.edit(withdrawn.add("user", f"It is {CANARY}").seq, "Never mind")
    blocking = turnlog.WordListModerator(["forbidden"])
    log.conversation("rejected").ask(f"forbidden {CANARY}", moderator=blocking)
    log.conversation("deleted").add("user", f"It is {CANARY}")
    log.find("deleted").delete()
    log.conversation("title").add("user", "Hi")
    log.find("title").rename(f"Card {CANARY}")
    log.conversation("citations").add("user", "Hi", citations=[{"id": "1", "snippet": CANARY}])
    log.conversation("prompt", system=f"Never say {CANARY}").prepare("Hi")
    log.conversation("metadata", metadata={"card": CANARY}).add("user", "Hi")
    log.conversation("skill").load_skill("pay", f"Use {CANARY}")
    log.conversation("guidance").ask(
        "Hi", retriever=lambda _: [turnlog.Passage(id="p", text=CANARY)]
    )
    return {"tool_call", "withdrawn", "rejected", "deleted", "title", "citations"} | {
        *("prompt", "metadata", "skill", "guidance")
    }


def test_a_search_counts_what_is_hidden_and_shows_it_when_asked(opened, store, provider):
    log = opened(store, model=provider.model())
    places = everywhere(log, provider)
    log.conversation("shown").add("user", CANARY)

    plain, every = log.search(CANARY), log.search(CANARY, all=True)
    shown = {("shown", "text"), ("tool_call", "tool_call"), ("title", "title")}
    assert {(hit.id, hit.place) for hit in plain if not hit.hidden} == shown
    assert {(hit.id, hit.hidden) for hit in every} >= {
        (place, place) for place in places - {"tool_call", "title"}
    }
    assert (plain.left_out, every.left_out) == (len(every) - 3, 0)
    assert all(CANARY in hit.snippet for hit in every)
    log.rebuild()
    assert log.search(CANARY, all=True) == every


def test_an_earlier_title_is_hidden(log):
    chat = log.conversation("a")
    for title in (CANARY, "Another"):
        chat.rename(title)
    assert [hit.hidden for hit in chat.search(CANARY, all=True)] == ["title"]


def test_a_purge_by_text_takes_it_from_every_place(opened, store, provider):
    log = opened(store, model=provider.model())
    places = everywhere(log, provider)
    log.conversation("unrelated").prepare("Hello")
    log.catch_up()

    planned = log.purge(matching=CANARY.upper(), dry_run=True)
    assert set(planned.conversations) == places and holds(store)
    purged = log.purge(matching=CANARY.upper())

    assert (purged.conversations, purged.events) == (planned.conversations, planned.events)
    assert not holds(store) and log.search(CANARY, all=True) == []
    assert log.verify().problems == [] and log.find("unrelated").audit().verified
    for id in places - {"deleted"}:
        log.find(id).ask("And now?")
        assert CANARY not in provider.last_text
    assert texts(log.find("withdrawn").history(1, after=0)) == ["Never mind"]
    assert log.purge(matching=CANARY).conversations == []


def as_file(text):
    data = base64.b64encode(text.encode()).decode()
    return {"type": "file", "file": {"file_data": f"data:text/plain;base64,{data}"}}


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (user("card4111111111111111x"), "1111111111111111"[:12]),
        (user("卡号４１１１"), "4111"),
        (user('She said "open\nsesame"'), '"open\nsesame"'),
        (call(arguments=json.dumps({"name": "张三丰"})), "张三丰"),
        (call(arguments=json.dumps({"body": json.dumps({"to": "José"})})), "JOSÉ"),
        (user([as_file("My PIN is 4111")]), "pin is 4111"),
        (user("Hi", metadata={"card": 4111}), "4111"),
        (user("Hi", metadata={"ann@example.com": True}), "ann@example.com"),
        (user("Hi", name="Zebedee"), "zebedee"),
    ],
)
def test_the_text_is_found_however_it_is_stored(log, message, text):
    _, holder, _ = log.conversation("a").extend([user("First"), message, user("Last")])
    log.purge(matching=text)
    assert [m.seq for m in log.find("a").history() if m.erased] == [holder.seq]


def test_what_is_only_structure_or_a_picture_never_matches(log):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA4111AAAA"}}
    log.conversation("a").extend(
        [user([image, {"type": "text", "text": "Hi"}]), call(), result("1")]
    )
    log.conversation("b", policy=turnlog.Policy(max_tokens=300)).extend(small_talk(40))
    for model in ("any", "anthropic:claude"):
        log.find("b").prepare("The garden?", model=model, params={"stream": True})
    for text in ("4111", "tool_call", "salt", "content", "Sage", "Ole", "stream", "true", "quoted"):
        assert log.purge(matching=text).conversations == []


@pytest.mark.parametrize(
    "content",
    [
        f"data:image/png;base64,AAAA will not show. My card is {CANARY}",
        [turnlog.FilePart(url=b64(f"Card {CANARY}".encode()))],
        [turnlog.FilePart(url="data:text/plain;base64," + b64(CANARY.encode("utf-16")))],
    ],
)
def test_what_only_looks_encoded_or_is_encoded_otherwise_is_found(log, content):
    log.conversation("a").add("user", content)
    assert log.purge(matching=CANARY).events == 1


def test_a_text_in_a_requests_parameters_is_found(log, path):
    prediction = {"type": "content", "content": [{"type": "text", "text": f"Card {CANARY}"}]}
    log.conversation("a").prepare("Hi", params={"prediction": prediction})
    assert log.purge(matching=CANARY).events == 1 and not holds(path)


def test_a_purge_says_what_it_does_to_the_conversations_that_go_on(log, cli):
    for id in ("a", "b"):
        log.conversation(id, user=f"{CANARY}@example.com").add("user", "Private")
    log.conversation("c", system=f"No refunds. Call {CANARY}").add("user", "Hi")
    planned = cli("purge", "--matching", CANARY, "--dry-run").out
    assert "would lose: a, b." in planned and "no system prompt: c." in planned

    purged = log.purge(matching=CANARY)

    assert (purged.new_ids, purged.lost_prompts) == ([], ["c"])
    assert log.purge(user=purged.new_users["a"]).conversations == ["a", "b"]


def test_a_text_in_a_tools_schema_leaves_the_requests_that_sent_it(any_log, store):
    chat = any_log.conversation("a")
    tools = [{"type": "function", "function": {"name": "pay", "description": CANARY + " x" * 200}}]
    for text in ("One", "Two"):
        chat.prepare(text, tools=tools)
    any_log.purge(matching=CANARY)
    assert not holds(store) and any_log.verify().problems == []
    assert texts(chat.history()) == ["One", "Two"] and chat.audit(2).erased
    assert "One" in seen(chat.prepare("Three")) and chat.audit().verified


def test_an_id_a_user_or_a_policy_with_the_text_is_replaced_and_the_rest_stays(any_log, store):
    policy = turnlog.Policy(global_system_prompt=CANARY, group_context_sharing=False)
    any_log.conversation(f"order-{CANARY}", user="ann").prepare("By id")
    any_log.conversation("b", user=f"{CANARY}@example.com", policy=policy).prepare("By user")
    any_log.catch_up()

    renamed, _ = any_log.purge(matching=CANARY).conversations

    assert not holds(store) and any_log.verify().problems == []
    for _ in ("as it was kept up", "and rebuilt"):
        assert [session.id for session in any_log.sessions(user="ann")] == [renamed]
        assert [hit.id for hit in any_log.search("id", user="ann")] == [renamed]
        assert any_log.find("b").user.startswith("purged-")
        assert any_log.find("b").policy == turnlog.Policy(group_context_sharing=False)
        any_log.rebuild()
    assert any_log.purge(user="ann").conversations == [renamed] and not holds(store, "By id")


@pytest.mark.anyio
async def test_a_text_split_across_a_running_replys_saves_goes_too(opened, store, provider):
    import threading

    import anyio

    log = opened(store, model=provider.model())
    provider.will(says("It is zq7ca", saved := threading.Event(), "nary", HANG))
    chat = log.conversation("a")
    async with chat.send("Tell me") as turn:
        for count in (1, 2):
            while sum(bool(p.text) for p in of_type(chat, "reply.progressed")) < count:
                await anyio.sleep(0.05)
            saved.set()
        await log.apurge(matching=CANARY)
    assert (turn.reply.status, turn.reply.text) == ("interrupted", "")
    assert not holds(store, "zq7ca") and log.verify().ok


def old(text):
    return user(text, time=LONG_AGO)


def test_retention_takes_every_old_conversation_however_hidden(any_log, store):
    for id in ("plain", "deleted", "emptied", "ended", "written to again"):
        any_log.conversation(id).extend([old(CANARY if id != "written to again" else "Hi")])
    any_log.find("deleted").delete()
    any_log.find("emptied").retract(any_log.find("emptied").history()[0].seq)
    any_log.find("ended").end()
    any_log.conversation("ended").add("user", "The next generation")
    any_log.find("written to again").extend([assistant("New"), old("Dated back")])
    any_log.create("just made")

    assert len(any_log.purge(older_than="90d", dry_run=True).conversations) == 4
    assert any_log.purge(older_than="15w").conversations == [] and holds(store)
    purged = any_log.purge(older_than=timedelta(days=90))

    assert sorted(purged.conversations) == ["deleted", "emptied", "ended~1", "plain"]
    assert not holds(store) and any_log.verify().ok and any_log.find("just made").seq
    assert sorted(session.id for session in any_log.sessions()) == ["ended", "written to again"]
    assert any_log.purge(older_than="90d").conversations == []


def test_retention_leaves_a_newer_fork_its_history_until_it_is_old_too(any_log, store):
    parent = any_log.conversation("parent", system="Be kind")
    shared, _ = parent.extend([old("Shared words"), old(CANARY)])
    parent.fork(shared.seq, id="fork").add("assistant", "New")

    purged = any_log.purge(older_than="90d")
    assert purged.conversations == purged.kept == ["parent"] and not holds(store)
    assert texts(any_log.find("fork").history()) == ["Shared words", "New"]
    assert [session.id for session in any_log.sessions()] == ["fork"]
    assert any_log.purge(older_than="90d").conversations == []

    any_log.purge(older_than=timedelta(0))
    assert not holds(store, "Shared words") and any_log.verify().ok


@pytest.mark.parametrize("bad", [{"older_than": 90}, {"older_than": "90"}, {"matching": " "}])
def test_an_age_needs_its_unit_and_a_text_some_letters(log, bad):
    with pytest.raises(turnlog.InvalidInput, match=r"such as 12h|blank"):
        log.purge(**bad)


@pytest.mark.parametrize("form", [("--matching", CANARY), ("--older-than", "90d")])
def test_the_broad_purges_ask_first(cli, log, path, form):
    log.conversation("a").extend([old(CANARY)])
    assert "--yes" in cli("purge", *form, status=1).err
    assert "Would erase" in cli("purge", *form, "--dry-run").out and holds(path)

    for answer in (b"n\n", b"y\n"):
        assert holds(path)
        ours, terminal = pty.openpty()
        os.write(ours, answer)
        command = [sys.executable, "-m", "turnlog", "purge", "--db", path, *form]
        asked = subprocess.run(command, stdin=terminal, capture_output=True, timeout=60)
        os.close(ours), os.close(terminal)
        assert b"events in: a." in asked.stderr and b"Erase it?" in asked.stderr
    assert not holds(path)
    assert cli("purge", *form, "--yes").out == "Nothing matched.\n"


def test_the_command_line_tells_of_hidden_hits_and_of_no_match(cli, log):
    log.conversation("a").add("user", "Hi", metadata={"card": CANARY})
    assert "Left out 1 hidden hit;" in cli("search", CANARY).out
    assert "metadata" in cli("search", CANARY, "--all").out
    assert cli("purge", "--user", "nobody").out == "Nothing matched.\n"


def test_a_users_export_has_their_conversations_and_their_share_of_a_group(
    opened, store, provider, tmp_path
):
    log = opened(store, model=provider.model())
    log.conversation("own", user="ann").extend(small_talk(2))
    log.find("own").fork(id="fork")
    log.conversation("bobs", user="bob").add("user", "Private")
    group = log.conversation("group", system="The club's prompt")
    group.ask("From Bob", member="bob")
    group.ask("From Ann", member="ann")

    log.export(out := io.BytesIO(), user="ann")
    lines = {line["id"]: line["messages"] for line in map(json.loads, out.getvalue().splitlines())}
    assert list(lines) == ["own", "fork", "group"] and b"Bob" not in out.getvalue()
    assert [message["content"] for message in lines["group"]] == ["From Ann", "Reply 2."]

    with open("events.jsonl", "wb") as file:
        log.export(file, user="ann", format="events")
    other = opened(str(tmp_path / "other.db"))
    assert other.import_file("events.jsonl").ok
    assert [session.id for session in other.sessions()] == ["fork", "own"]


@pytest.mark.anyio
async def test_a_running_reply_that_may_be_repeating_the_text_loses_what_it_saved(
    chat, provider, log, path
):
    chat.extend([user(f"My card is {CANARY}"), assistant("Noted")])
    provider.will(says(f"It is {CANARY[:-2]}", HANG))
    async with chat.send("Which card?"):
        while not of_type(chat, "reply.progressed"):
            await anyio.sleep(0.05)
        await log.apurge(matching=CANARY)
    assert not holds(path, CANARY[:-2])


def test_an_unknown_users_export_is_an_error(log):
    with pytest.raises(turnlog.NotFound, match="'ann' has no conversation"):
        log.export(io.BytesIO(), user="ann")
