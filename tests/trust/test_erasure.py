import pytest

import turnlog
from tests.provider import HANG, calls, says
from tests.talk import assistant, seen, small_talk, texts, user
from tests.trust.canary import CANARY, holds


class Copies(turnlog.View):
    name, events = "copies", (turnlog.MessageAdded,)
    tables = {"copies": turnlog.Table({"seq": int, "text": str}, key=["seq"])}  # noqa: RUF012

    def apply(self, change):
        change.put("copies", {"seq": change.event.seq}, text=change.event.text)


@pytest.fixture
def spread(opened, store, provider):
    """A log in which one message has reached everything that it can."""
    log = opened(store, model=provider.model(), policy=turnlog.Policy(max_tokens=700))
    chat = log.conversation("a", user="ann", system="Be kind")
    provider.summaries.extend([says(f"The password is {CANARY}")] * 20)
    chat.ask(
        f"{CANARY} is my password",
        key=f"key-{CANARY}",
        moderator=lambda text: turnlog.Verdict(False, text),
        recognizer=lambda question: turnlog.Intent(
            "x", {"said": question.text}, hint=question.text
        ),
    )
    secret = chat.history()[0]
    chat.extend(small_talk(40))
    chat.ask("What is my password?")
    provider.will(calls(("search_record", {"query": "password"})))
    chat.ask(
        "This one?",
        quote=secret.seq,
        tools=[turnlog.search_record],
        model=provider.model("anthropic:x"),
    )
    chat.fork(id="fork").extend(small_talk(30))
    log.find("fork").ask("The password?")
    log.conversation("other", user="bob").prepare("Unrelated")
    log.catch_up()
    log.catch_up(Copies())
    provider.summaries.clear()
    assert holds(store)
    return log, secret


def test_delete_hides_but_does_not_erase(spread, store):
    log, _ = spread
    for id in ("a", "fork"):
        log.find(id).delete()
    assert log.search(CANARY) == [] and holds(store)


def test_purging_a_message_takes_all_that_was_derived_from_it(spread, store, opened, provider):
    log, secret = spread
    elsewhere = opened(store).find("a")
    assert CANARY in seen(elsewhere.context("My password?"))
    digests = [
        r.sha256 for r in elsewhere.requests() if CANARY.encode() in elsewhere.audit(r.n).body
    ]
    purged = log.purge("a", message=secret.seq)
    assert (purged.conversations, purged.forks) == (["a"], ["fork"])
    assert not any(holds(store, text) for text in (CANARY, *digests))
    assert log.verify().problems == []
    for chat in (elsewhere, log.find("fork")):
        assert (chat.history()[0].erased, chat.history()[0].text, chat.title) == (
            True,
            "",
            "Untitled",
        )
        audit = chat.audit(1)
        assert (audit.erased, audit.verified) == (True, False)
        assert b"Be kind" in audit.body and b"[erased]" in audit.body
        chat.ask("What is my password?", model=provider.model())
        assert CANARY not in provider.last_text and chat.audit().verified
    assert len(log.query(Copies(), "SELECT * FROM copies WHERE text LIKE 'Line 39%'")) == 1
    assert log.find("other").audit(1).verified


@pytest.mark.parametrize("by", [{"id": "a"}, {"user": "ann"}])
def test_purging_a_conversation_or_a_user_leaves_a_chain_that_verifies(spread, store, by):
    log, _ = spread
    purged = log.purge(**by)
    assert not holds(store) and not holds(store, "Be kind")
    assert log.verify().problems == []
    if "id" in by:
        assert purged.forks == ["fork"] and log.find("fork").history()[0].erased
        assert log.find("fork").ask("Still here?").status == "completed"
        assert log.verify().problems == []
    live = log.sessions()
    log.rebuild()
    assert log.sessions() == live
    assert {session.id for session in live} == {"other", *purged.forks}


def test_a_users_purge_takes_their_id_and_their_words_in_a_group(opened, store, provider):
    log = opened(store, model=provider.model())
    bot = turnlog.Bot(log)
    bot.receive("Hello", user=CANARY).conversation.end()
    bot.receive("Hello again", user=CANARY).conversation.delete()
    group = bot.receive("Mine", user=CANARY, name="Zed", group="g").conversation
    bot.receive("Theirs", user="bob", group="g")
    log.catch_up()
    log.purge(user=CANARY)
    assert not holds(store) and not holds(store, "Zed")
    assert texts(group.history()) == ["", "", "Theirs", "Reply 4."]


@pytest.mark.anyio
async def test_purging_a_reply_takes_its_saved_progress(opened, store, provider):
    log = opened(store, model=provider.model())
    provider.will(says(CANARY), "Next?", says(HANG))
    reply = await log.conversation("a").aask("Hi", suggester=turnlog.suggest_follow_ups)
    async with log.conversation("a").send("Go on") as turn:
        await log.apurge("a", message=reply.seq)
    assert turn.reply.status == "interrupted"
    assert not holds(store) and log.verify().ok


def test_a_tool_calls_arguments_are_cited_even_where_they_are_sent_as_json(any_log, store):
    chat = any_log.conversation("a")
    call = {
        "id": "c",
        "function": {"name": "login", "arguments": f'{{"{CANARY}": ["{CANARY}\\n", 7]}}'},
    }
    secret = chat.extend([user("Go"), assistant(None, tool_calls=[call])])[1]
    assert f'"input":{{"{CANARY}"'.encode() in chat.prepare(model="anthropic:x").body
    any_log.purge("a", message=secret.seq)
    assert not holds(store) and chat.audit(1).sections()


def test_nothing_is_purged_unless_it_is_named(log):
    log.conversation("a").add("user", "Hi")
    for arguments in ({}, {"id": "a", "user": "ann"}, {"user": "ann", "message": 2}):
        with pytest.raises(turnlog.InvalidInput):
            log.purge(**arguments)
    with pytest.raises(turnlog.NotFound):
        log.purge("a", message=1)
    assert texts(log.find("a").history()) == ["Hi"]
