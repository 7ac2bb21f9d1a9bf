"""A client's other calls under a chat's id, and its own compaction."""

import pytest

from tests.gateway.gateway import assistant, fates, stored_size, system, user
from tests.provider import calls, says
from tests.trust.canary import CANARY, holds

TOOLS = [{"type": "function", "function": {"name": "run"}}]
MAIN, HELPER = system("You fix code, with care."), system("Search the files and report.")


def purposes(gateway):
    return [request.purpose for request in gateway.chat.requests()]


def work(gateway, provider, history, steps, **options):
    for n in range(steps):
        provider.will(calls(("run", {"n": n, "of": len(provider.received)})))
        history = gateway.ask(history, "c", tools=TOOLS, **options)
        history.append({"role": "tool", "tool_call_id": "call_0", "content": f"Found {n}" * 50})
    return history


@pytest.mark.parametrize("prompt", [[], [MAIN]], ids=["bare", "with a prompt"])
@pytest.mark.parametrize("use_policy", [False, True])
def test_titles_are_audited_and_stay_out_of_the_history(serve, provider, prompt, use_policy):
    gateway, history = serve(use_policy=use_policy), prompt
    for question in ("Where is my parcel?", "And the invoice?"):
        history = gateway.ask([*history, user(question)], "c", user="ann")
        provider.will(says("A title", usage=(20, 2)))
        gateway.ask([user(f"Name this chat: {question}")], "c", max_tokens=10)
        assert gateway.texts() == [m["content"] for m in history[len(prompt) :]]
    chat = gateway.chat
    assert purposes(gateway) == ["reply", "side"] * 2
    assert [chat.audit(n).body for n in range(1, 5)] == provider.received
    assert gateway.log.usage([])[0].calls == 4 and gateway.log.verify().ok


def test_a_title_that_nothing_gave_away_leaves_with_the_next_round(gateway):
    history = []
    for question in ("Where is my parcel?", "And the invoice?"):
        history = gateway.ask([*history, user(question)], "c")
        gateway.ask([user(f"Name this chat: {question}")], "c")
    assert gateway.texts() == [message["content"] for message in history]


@pytest.mark.parametrize("tools", [{}, {"tools": TOOLS}])
def test_a_title_that_gets_in_first_gives_way(gateway, tools):
    gateway.ask([system("You name chats."), user("Name: Fix the parser")], "c", model="small")
    gateway.ask([MAIN, user("Fix the parser")], "c", **tools)
    assert (gateway.texts(), gateway.chat.system) == (
        ["Fix the parser", "Reply 2."],
        MAIN["content"],
    )


def test_a_helper_agents_steps_stay_out_and_are_stored_once(gateway, provider):
    main = work(gateway, provider, [MAIN, user("Fix it")], 2)
    helper, sizes = [HELPER, user("Find the parser")], []
    for _ in range(3):
        helper = work(gateway, provider, helper, 15)
        sizes.append(stored_size(gateway.log))
    gateway.ask(main, "c", tools=TOOLS)

    chat = gateway.chat
    assert purposes(gateway) == ["reply"] * 2 + ["side"] * 45 + ["reply"]
    assert (chat.message_count, chat.system) == (6, MAIN["content"])
    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0])
    assert [chat.audit(n).body for n in range(1, 49)] == provider.received


def test_a_title_after_every_round_keeps_storage_linear(gateway, provider):
    history, sizes = [MAIN], []
    for n in range(150):
        history = gateway.ask([*history, user(f"Question number {n}")], "c")
        gateway.ask([user(f"Name this: Question number {n}")], "c", model="small")
        sizes.append(stored_size(gateway.log))
    assert sizes[149] - sizes[99] < 1.15 * (sizes[99] - sizes[49])
    assert gateway.chat.audit(299).body == provider.received[298] and gateway.log.verify().ok


def test_a_purge_of_a_message_takes_the_side_calls_that_may_repeat_it(gateway, provider, path):
    gateway.ask([MAIN, user(f"My card is {CANARY}")], "c")
    provider.will(f"About {CANARY}")
    gateway.ask([user(f"Name this: My card is {CANARY}")], "c")
    gateway.log.purge("c", message=gateway.chat.history()[0].seq)
    assert not holds(path) and gateway.log.verify().ok and purposes(gateway) == ["reply", "side"]


def test_a_client_that_sends_only_its_newest_message_with_new_passages_has_no_side_calls(gateway):
    for passages in ("Parcels take a week.", "Invoices come by mail!", "Nothing was found"):
        gateway.ask([system(passages), user("Tell me more")], "c")
    assert purposes(gateway) == ["reply"] * 3


def test_a_user_who_talks_on_after_a_side_call_has_started_afresh(gateway):
    gateway.ask([*gateway.ask([MAIN, user("A")], "c"), user("B")], "c")
    afresh = gateway.ask([system("Another prompt altogether"), user("C")], "c")
    gateway.ask([*afresh, user("D")], "c")
    assert gateway.texts()[4:] == ["C", "Reply 3.", "D", "Reply 4."]


@pytest.mark.parametrize(("said", "purpose"), [("true", "side"), ("False", "reply")])
def test_a_header_settles_it(gateway, said, purpose):
    history = gateway.ask([MAIN, user("A")], "c")
    sent = [*history, user("Is that rude?")] if purpose == "side" else [HELPER, user("B")]
    gateway.ask(sent, "c", model="other", headers={"X-Side-Call": said})
    assert purposes(gateway) == ["reply", purpose]


@pytest.mark.parametrize("kept", ["nothing", "the task", "the newest steps"])
def test_a_clients_own_compaction_leaves_the_originals(gateway, provider, kept):
    history = work(gateway, provider, [MAIN, user("Fix the parser")], 6)
    gateway.ask(history, "c", tools=TOOLS)
    before = gateway.texts()
    summary = user("So far, the user said: Fix the parser")
    rest = {"nothing": [summary], "the task": [history[1], summary]}
    rest["the newest steps"] = [summary, *history[-4:], assistant(before[-1]), user("Go on")]
    work(gateway, provider, [MAIN, *rest[kept]], 2)

    assert gateway.texts()[: len(before) + 1] == [*before, summary["content"]]
    assert set(purposes(gateway)) == {"reply"} and fates(gateway.chat)[1:9] == ["not_resent"] * 8


@pytest.mark.parametrize("field", ["user", "safety_identifier"])
@pytest.mark.parametrize("purged", ["message", "user"])
def test_the_chat_gets_its_owner_though_a_title_got_in_first(serve, store, path, field, purged):
    gateway = serve(store, use_policy=True)
    gateway.ask([user(f"Name this: My card is {CANARY}")], "c", model="small")
    gateway.log.catch_up()
    gateway.ask([MAIN, user(f"My card is {CANARY}")], "c", **{field: "ann"})
    log, chat = gateway.log, gateway.chat

    assert gateway.post([MAIN, user("Hello")], "c", **{field: "bob"}).status_code == 403
    assert [session.id for session in log.sessions(user="ann")] == ["c"]
    assert len(log.search("card", user="ann")) == 1
    assert [row.user for row in log.usage(["user"])] == ["ann"]
    log.rebuild()
    log.purge(user="ann") if purged == "user" else log.purge("c", message=chat.history()[0].seq)
    assert not log.search(CANARY, all=True) and not holds(path) and log.verify().ok


def test_a_chat_that_is_handed_to_another_agent_goes_on(serve, provider):
    gateway = serve(use_policy=True)
    gateway.ask([system("You sort requests."), user("Parcel 42 is lost")], "c")
    for question in ("Refund it", "How long will that take?"):
        gateway.ask([system("Handle refunds, and nothing else."), user(question)], "c", model="big")
    assert purposes(gateway) == ["reply"] * 3 and "Parcel 42" in provider.last_text
