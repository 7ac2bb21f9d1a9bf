"""In a group, each member's exchange stays their own, however the messages are interleaved."""

import pytest

import turnlog
from tests.provider import calls
from tests.talk import assistant, call, result, seen, small_talk, texts, user

APART = turnlog.Policy(max_history_messages=4, group_context_sharing=False)


def test_every_way_to_see_a_message_follows_the_one_rule(opened, provider):
    chat = opened(model=provider.model(), policy=APART).conversation("group")
    secret = chat.add("user", "The zebra code is Bob's secret", member="bob")
    note = chat.add("system", "The zebra shop is closed today")
    chat.pin(secret.seq)
    chat.extend([{**message, "member": "ann"} for message in small_talk(60)])

    recalled = seen(chat.context("What about the zebra shop?", member="ann"))
    provider.will(calls(("search_record", {"query": "zebra"}), ("read_record", {"first": 1})))
    chat.ask("Look", member="ann", tools=[turnlog.search_record, turnlog.read_record])
    searched, read = (m.text for m in chat.history(3) if m.role == "tool")
    quoted = seen(chat.context("This?", member="ann", quote=note.seq))

    for shown in (recalled, searched, read, quoted):
        assert note.text in shown and secret.text not in shown
    with pytest.raises(turnlog.InvalidInput, match="another member's"):
        chat.context("This?", member="ann", quote=secret.seq)


def test_interleaved_tool_loops_with_the_same_call_id_keep_their_own_results(log):
    chat = log.conversation("group", policy=APART)
    requests = {name: chat.prepare(f"I am {name}", member=name) for name in ("ann", "bob")}
    with pytest.raises(turnlog.InvalidInput, match="two members are waiting"):
        chat.add("assistant", "For whom?")
    replies = [chat.add_reply(call(id="call_0"), request) for request in requests.values()]
    chat.extend([{**result(f"For {name}", "call_0"), "member": name} for name in requests])

    assert [(reply.member, chat.audit(reply=reply.seq).n) for reply in replies] == [
        ("ann", 1),
        ("bob", 2),
    ]
    for name, other in (("ann", "bob"), ("bob", "ann")):
        shown = seen(chat.context("And now?", member=name))
        assert f"For {name}" in shown and other not in shown


def test_a_result_goes_to_the_member_whose_call_it_answers(log):
    chat = log.conversation("group", policy=APART)
    chat.prepare("My balance?", member="ann")
    chat.add_reply(call())
    chat.add("user", "Hello all", member="bob")
    assert chat.add(**result("1,200 zloty")).member == "ann"


@pytest.mark.parametrize("sharing", [True, False])
def test_regenerating_and_editing_leave_the_other_members_messages(opened, provider, sharing):
    policy = turnlog.Policy(group_context_sharing=sharing)
    chat = opened(model=provider.model(), policy=policy).conversation("group")
    provider.will("For Ann", "For Bob", "For Ann, better")
    first = chat.ask("Ann asks", member="ann")
    chat.ask("Bob asks", member="bob")

    assert chat.regenerate(first.seq).member == "ann"

    assert texts(chat.history()) == ["Ann asks", "Bob asks", "For Bob", "For Ann, better"]
    assert provider.requests[-1]["messages"] == provider.requests[0]["messages"]
    sent = [found.message.text for found in chat.audit().account() if found.fate == "verbatim"]
    assert sent == ["Ann asks"]
    chat.edit(chat.history()[0].seq, "Ann asks again")
    assert texts(chat.history()) == ["Bob asks", "For Bob", "Ann asks again"]


def test_a_reply_is_never_guessed_between_members_who_are_apart(log):
    chat = log.conversation("group", policy=APART)
    chat.prepare("Ann's client fails", member="ann")
    chat.add("user", "Bob asks", member="bob")
    with pytest.raises(turnlog.InvalidInput, match="two members are waiting"):
        chat.add("assistant", "For whom?")
    _, reply = chat.extend([{**user("Bob asks again"), "member": "bob"}, assistant("For Bob")])
    assert (reply.member, reply.request) == ("bob", 0)


def test_a_result_is_never_guessed_between_members_and_each_loop_goes_on(log):
    chat = log.conversation("group", policy=APART)
    for name in ("ann", "bob"):
        chat.add_reply(call(id="same"), chat.prepare(f"I am {name}", member=name))
    with pytest.raises(turnlog.InvalidInput, match="two members wait"):
        chat.extend([result("Whose?", "same")])
    output = {"type": "function_call_output", "call_id": "same", "output": "5", "member": "ann"}
    chat.extend([output])
    asked, _, answered = chat.prepare(member="ann").messages
    assert (asked["content"], answered["content"]) == ("[user (ann)]: I am ann", "5")


def test_an_exchange_that_is_added_during_anothers_turn_stays_apart(opened, provider):
    chat = opened(model=provider.model(), policy=APART).conversation("group")

    def wait() -> str:
        chat.extend([{**user("Bob asks"), "member": "bob"}, assistant("For Bob")])
        return "done"

    provider.will(calls(("wait", {})))
    chat.ask("Ann asks", member="ann", tools=[wait])
    assert "Bob" not in provider.last_text


def test_one_members_key_gives_another_nothing(log):
    chat = log.conversation("group", policy=APART)
    chat.prepare("Hi", member="ann", key="1")
    with pytest.raises(turnlog.Conflict):
        chat.prepare("Hi", member="bob", key="1")


@pytest.mark.parametrize("strategy", ["auto", "truncate", "sliding"])
def test_an_old_question_is_answered_again_after_what_came_before_it(opened, provider, strategy):
    policy = turnlog.Policy(max_tokens=600, strategy=strategy, recall=False)
    chat = opened(model=provider.model(), policy=policy).conversation("group")
    chat.ask("My name is Ann", member="ann")
    reply = chat.ask("What is my name?", member="ann")
    note = chat.add("system", "The meeting has moved")
    for n in range(12):
        chat.ask(f"{n} " + "word " * 60, member="bob")
    chat.regenerate(reply.seq)
    assert provider.requests[-1]["messages"] == provider.requests[1]["messages"]
    assert note in chat.history()


def test_the_last_round_ends_the_conversation_only_when_nothing_is_owed(log):
    chat = log.conversation("group", policy=turnlog.Policy(auto_end=True, max_rounds=2))
    for name in ("ann", "bob"):
        chat.prepare("Hi", member=name)
    chat.add("assistant", "For Ann", member="ann")
    chat.extend([call(), assistant("One moment")])
    chat.extend([result("Found"), {"type": "reasoning", "id": "r", "summary": []}])
    assert not chat.ended
    chat.add("assistant", "For Bob")
    assert chat.ended
