import pytest

import turnlog
from tests.talk import assistant, kinds, seen, small_talk, sql, texts, user


def ids(log, *arguments, **options):
    return [session.id for session in log.sessions(*arguments, **options)]


def test_naming_a_conversation_stores_nothing(log):
    chat = log.conversation("a", user="ann", system="Be kind", metadata={"mode": "quiz"})
    assert chat.context("Hi").messages[0] == {"role": "system", "content": "Be kind"}
    assert (chat.seq, chat.title, chat.metadata) == (0, "Untitled", {"mode": "quiz"})
    assert log.verify().events == 0
    with pytest.raises(turnlog.NotFound):
        log.find("a")


def test_a_conversation_is_listed_only_once_it_has_a_message(any_log):
    chat = any_log.create("a")
    chat.rename("Plans")
    assert any_log.find("a").title == "Plans"
    assert any_log.sessions() == []
    chat.add("user", "Hi")
    assert [(s.id, s.title, s.messages) for s in any_log.sessions()] == [("a", "Plans", 1)]
    with pytest.raises(turnlog.Conflict):
        any_log.create("a")


@pytest.mark.parametrize(
    ("first", "title"),
    [
        ("Where is my parcel today, please?", "Where is my parcel t"),
        ("  two\n lines ", "two lines"),
        ("请问" * 20, "请问" * 10),
        ("x" * 19 + "👨‍👩‍👧‍👦 more", "x" * 19 + "👨‍👩‍👧‍👦"),
        ("x" * 19 + "e\u0301e", "x" * 19 + "e\u0301"),
        ([turnlog.ImagePart(url="data:image/png;base64,AA")], "Untitled"),
    ],
)
def test_the_title_is_the_first_twenty_whole_characters(log, first, title):
    log.conversation("a").extend([assistant("Welcome"), user(first), user("Later")])
    assert log.sessions()[0].title == log.find("a").title == title


def test_a_retracted_message_leaves_the_title(log):
    chat = log.conversation("a")
    secret, _ = chat.extend([user("hunter2"), user("Hello")])
    assert ids(log) == ["a"]
    chat.retract(secret.seq)
    assert log.sessions()[0].title == "Hello"


def test_sessions_page_by_last_activity_and_by_user(any_log):
    for n in range(7):
        any_log.conversation(f"c{n}", user="ann" if n % 2 else "bob").add("user", "Hi")
    any_log.conversation("c1").add("assistant", "Hello")
    any_log.find("c0").rename("Not activity")
    first = any_log.sessions(3)
    assert [session.id for session in first] == ["c1", "c6", "c5"]
    assert ids(any_log, before=first[-1].position) == ["c4", "c3", "c2", "c0"]
    assert ids(any_log, user="ann") == ["c1", "c5", "c3"]
    assert first[0].created <= first[0].updated


def test_settings_given_are_recorded_once_and_those_left_out_stay(log):
    policy = turnlog.Policy(max_tokens=900)
    first = log.conversation("a", system="One", metadata={"subject": "maths"}, policy=policy)
    first.add("user", "Hi")
    log.conversation("a", system="Two").add("user", "Again")
    log.conversation("a", system="Two", policy=policy).add("user", "And again")
    first.add("user", "The first handle does not undo it")
    assert (first.system, first.metadata, first.policy) == ("Two", {"subject": "maths"}, policy)
    assert [kind for kind in kinds(first) if kind.endswith("changed")].count("prompt.changed") == 2
    assert kinds(first).count("policy.changed") == 1


def test_another_user_is_refused_even_if_both_named_it_first(log):
    anns, bobs = log.conversation("a", user="ann"), log.conversation("a", user="bob")
    anns.add("user", "Private")
    for attempt in (
        bobs.history,
        lambda: bobs.add("user", "Mine"),
        lambda: log.find("a", user="bob"),
    ):
        with pytest.raises(turnlog.NotOwner):
            attempt()


def test_history_pages_from_either_end_and_at_a_past_point(log):
    chat = log.conversation("a")
    added = chat.extend(small_talk(300))
    chat.retract(added[100].seq)
    kept = added[:100] + added[101:]
    assert chat.history(5) == kept[-5:]
    assert chat.history(5, after=0) == kept[:5]
    assert chat.history(4, before=added[102].seq) == kept[97:101]
    assert chat.history(2, after=added[99].seq) == kept[100:102]
    assert chat.history(at=added[150].seq) == added[:151]
    assert chat.history(0) == []
    assert chat.context(at=added[2].seq).messages == small_talk(3)


def test_clear_starts_the_context_afresh_and_keeps_the_history(log):
    chat = log.conversation("a", system="Be kind")
    chat.extend(small_talk(4))
    chat.clear()
    assert [message["content"] for message in chat.prepare("New").messages] == ["Be kind", "New"]
    assert len(chat.history()) == 5


def test_an_ended_conversation_stays_readable_and_its_name_starts_anew(any_log):
    old = any_log.conversation("a", system="Old prompt")
    old.add("user", "Before")
    old.end()
    with pytest.raises(turnlog.ConversationClosed, match="was ended"):
        old.add("user", "Late")
    assert any_log.find("a").ended
    new = any_log.conversation("a")
    assert new.prepare("After").messages == [user("After")]
    assert ids(any_log) == ["a", "a~1"]
    assert texts(any_log.find("a~1").history()) == texts(old.history()) == ["Before"]


def test_no_late_write_revives_a_deleted_conversation(opened, store):
    log, late = opened(store), opened(store).conversation("a", user="ann")
    late.add("user", "Findable")
    assert (ids(log), len(log.search("findable")), log.active("ann").id) == (["a"], 1, "a")
    log.find("a").delete()
    for write in (lambda: late.add("user", "Late"), lambda: late.rename("Late"), late.prepare):
        with pytest.raises(turnlog.ConversationClosed, match="was deleted"):
            write()
    for read in (late.history, late.context, lambda: log.find("a")):
        with pytest.raises(turnlog.NotFound):
            read()
    assert (log.sessions(), log.search("findable"), log.active("ann")) == ([], [], None)
    assert kinds(log.find("a", deleted=True))[-1] == "conversation.deleted"
    assert log.conversation("a", user="bob").history() == []


def test_the_active_conversation_is_remembered_for_each_user(opened, store):
    log = opened(store)
    for name, owner in (("a", "ann"), ("b", "ann"), ("c", "bob")):
        log.conversation(name, user=owner).add("user", "Hi")
    assert log.active("ann").id == "b"
    log.find("a").activate()
    assert opened(store).active("ann").id == "a"
    log.find("a").delete()
    assert (log.active("ann").id, log.active("bob").id, log.active("eve")) == ("b", "c", None)


def test_an_edit_withdraws_what_follows_and_the_record_keeps_it(log):
    chat = log.conversation("a")
    added = chat.extend([user("One"), assistant("1"), user("Two", name="Ann"), assistant("2")])
    edited = chat.edit(added[2].seq, "Deux")
    assert texts(chat.history()) == ["One", "1", "Deux"]
    assert (edited.replaces, edited.speaker) == (added[2].seq, "Ann")
    assert chat.history(at=added[-1].seq) == added
    with pytest.raises(turnlog.NotFound):
        chat.edit(added[3].seq, "Gone")


def test_a_fork_shares_history_without_copying_it_and_outlives_its_parent(any_log, store):
    parent = any_log.conversation("a", user="ann", system="Be kind")
    added = parent.extend(small_talk(200))
    parent.retract(added[0].seq)
    ((before,),) = sql(store, "SELECT COUNT(*) FROM events")
    fork = parent.fork(added[149].seq, id="b")
    assert sql(store, "SELECT COUNT(*) FROM events")[0][0] - before == 2
    parent.add("user", "Only in the parent")
    parent.delete()
    deeper = fork.fork(fork.add("user", "Only in the fork").seq)
    for chat in (fork, deeper):
        assert chat.history()[:-1] == added[1:150]
        assert (chat.user, chat.system) == ("ann", "Be kind")
        assert "Only in the fork" in seen(chat.context())
    assert [hit.seq for hit in any_log.search("line 10", user="ann")] == [added[10].seq]
    assert any_log.search("line 170") == []
    assert any_log.verify().ok


def test_system_messages_set_the_prompt_at_the_start_and_are_notes_later(log):
    chat = log.conversation("a")
    chat.add("system", "Be kind")
    chat.extend([user("Hi"), assistant("Hello"), {"role": "developer", "content": "Now in French"}])
    assert chat.system == "Be kind"
    assert chat.context("Bye").messages[-1] == user("<note>\nNow in French\n</note>\n\nBye")


def test_every_kind_of_part_is_kept(opened):
    parts = [
        turnlog.Reasoning(text="Hmm", provider="anthropic", signature="c2ln"),
        turnlog.Opaque(provider="x", name="y", data='{"z": [1]}'),
        turnlog.TextPart(text="Look"),
        turnlog.ToolCall(id="c", name="f", arguments="{not json"),
    ]
    media = [turnlog.ImagePart(url="https://example.com/a.png"), turnlog.FilePart(file_id="f1")]
    chat = opened().conversation("a")
    chat.add("user", media, speaker="Ann", metadata={"n": [1.5, None]})
    chat.add("assistant", parts, citations=[{"id": "d1", "title": "Doc"}])
    question, reply = opened().find("a").history()
    assert (list(question.parts), question.speaker, question.metadata) == (
        media,
        "Ann",
        {"n": [1.5, None]},
    )
    assert (list(reply.parts), reply.text, reply.citations[0].title) == (parts, "Look", "Doc")


def test_changing_what_was_returned_changes_nothing_stored(log):
    chat = log.conversation("a", metadata={"tags": ["x"]})
    request = chat.prepare("Hi", metadata={"k": 1})
    request.messages[0]["content"] = "Changed"
    chat.context().messages.clear()
    chat.metadata["tags"].append("y")
    assert (chat.context().messages, chat.metadata) == ([user("Hi")], {"tags": ["x"]})


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_twins_do_the_same(log, backend):
    import anyio

    async def talk():
        chat = await log.aconversation("a")
        request = await chat.aprepare("Hi")
        await chat.aadd("assistant", "Hello")
        await chat.arename("Greeting")
        return request.messages, texts(await chat.ahistory()), (await log.asessions())[0].title

    assert anyio.run(talk, backend=backend) == ([user("Hi")], ["Hi", "Hello"], "Greeting")
