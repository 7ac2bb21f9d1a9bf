"""A client resends its history, and edits, regenerates and trims it."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.gateway import assistant, system, user
from tests.provider import calls, says
from turnlog import events


def talk(gateway, *questions, id=None):
    history = []
    for question in questions:
        history = gateway.ask([*history, user(question)], id)
    return history


def fates(gateway):
    return {entry.message.text: entry.fate for entry in gateway.chat.audit().account()}


def recorded(gateway):
    return [message.text for message in gateway.chat.events(of=[events.MessageAdded])]


def test_a_regeneration_withdraws_the_old_reply(gateway):
    gateway.ask(talk(gateway, "A", "B")[:-1])
    assert gateway.texts() == ["A", "Reply 1.", "B", "Reply 3."]
    assert fates(gateway)["Reply 2."] == "withdrawn"


def test_an_edit_withdraws_the_message_and_all_after_it(gateway):
    history = talk(gateway, "A", "B and more", "C")
    gateway.ask([*history[:2], user("B")])
    assert gateway.texts() == ["A", "Reply 1.", "B", "Reply 4."]
    assert gateway.chat.history()[2].replaces


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_message_reworded_in_place_shows_in_its_place(gateway, place):
    history = talk(gateway, "A", "B", "C", id="c")
    history[place]["content"] = "Reworded"
    history = gateway.ask([*history, user("D")], "c")
    assert gateway.texts() == [message["content"] for message in history]


def test_what_a_client_trims_stays_in_the_history_and_the_audit_says_so(gateway):
    history = talk(gateway, "A", "B", "C")
    gateway.ask([history[0], *history[4:], user("D")], gateway.id)
    assert gateway.texts() == recorded(gateway) and len(gateway.texts()) == 8
    left_out = [text for text, fate in fates(gateway).items() if fate != "verbatim"]
    assert left_out == ["Reply 1.", "B", "Reply 2."]
    assert fates(gateway)["B"] == "not_resent"


def test_a_first_message_that_a_client_always_keeps_is_recorded_once(gateway):
    history = []
    for n in range(20):
        history.append(user(f"Q{n}"))
        history.append(gateway.ask([history[0], *history[1:][-5:]])[-1])
    assert recorded(gateway) == [message["content"] for message in history]


def test_a_trimming_client_can_edit_far_back(gateway):
    history = []
    for n in range(20):
        history += [user(f"Q{n}"), gateway.ask([*history[-4:], user(f"Q{n}")])[-1]]
    gateway.ask([*history[2:6], user("Instead")])
    assert gateway.texts() == [*(m["content"] for m in history[:6]), "Instead", "Reply 21."]


def test_a_clients_own_summary_is_added_once_and_withdraws_nothing(gateway):
    history = talk(gateway, "A", "B", "C", "D")
    history = gateway.ask([user("Summary"), *history[4:], user("E")])
    gateway.ask([*history, user("F")])
    assert gateway.texts() == recorded(gateway)
    assert gateway.texts()[8:] == ["Summary", "E", "Reply 5.", "F", "Reply 6."]


def test_passages_and_thoughts_that_a_client_strips_are_no_edit(gateway, provider):
    history = []
    for n in range(3):
        provider.will(f"<think>Hm</think> Answer {n}")
        gateway.ask([*history, user(f"Passages...\nQuestion {n}")], "c")
        history += [user(f"Question {n}"), assistant(f"Answer {n}")]
    assert gateway.texts() == recorded(gateway) and len(gateway.texts()) == 6
    assert list(fates(gateway).values()) == [*["clipped"] * 4, "verbatim"]
    assert gateway.chat.audit().body == provider.received[-1]


@pytest.mark.parametrize("window", [0, 2, 4, 100])
def test_rounds_that_repeat_word_for_word_are_each_recorded(gateway, provider, window):
    provider.answer = says("OK")
    history = []
    for question in ["Start", *["More"] * 5]:
        sent = [*history[max(len(history) - window, 0) :], user(question)]
        history += [user(question), gateway.ask(sent, "c")[-1]]
    assert gateway.texts() == recorded(gateway) == [message["content"] for message in history]


def test_a_changed_system_prompt_changes_only_the_prompt(gateway):
    history = gateway.ask([system("It is 10:00"), user("A")])
    gateway.ask([system("It is 10:01"), *history[1:], user("B")])
    assert gateway.chat.system == "It is 10:01" and len(recorded(gateway)) == 4


@pytest.mark.parametrize("seed", range(3))
def test_the_history_follows_a_client_that_does_all_of_it_at_random(gateway, provider, seed):
    choose = random.Random(seed)
    history = talk(gateway, "First", id="c")
    for n in range(40):
        move = choose.choice(["ask", "ask", "ask", "regenerate", "edit"])
        if move != "ask" and len(history) > 2:
            question = choose.choice(range(2, len(history), 2)[-3:])
            del history[question + (move == "regenerate") :]
        if history[-1]["role"] == "assistant":
            history.append(user(choose.choice(["Yes", f"Question {n}"])))
        history.append(gateway.ask(history[-choose.choice([3, 6, 99]) :], "c")[-1])
        assert gateway.texts() == [message["content"] for message in history]
    assert [gateway.chat.audit(n).body for n in range(1, 42)] == provider.received


def test_a_slow_call_that_was_retried_leaves_one_reply(gateway, provider):
    go_on = threading.Event()
    provider.will(says("Slow", go_on), "Quick")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(gateway.post, [user("Hi")], "c", stream=True)
        assert provider.hanging.wait(10)
        gateway.ask([user("Hi")], "c")
        go_on.set()
        assert "Slow" in slow.result().text
    assert (gateway.texts(), recorded(gateway)) == (["Hi", "Quick"], ["Hi", "Quick", "Slow"])


def test_calls_at_once_through_two_servers_are_each_audited(serve, store, provider):
    gateways = [serve(store), serve(store)]
    history = talk(gateways[0], "A", id="c")
    together = threading.Barrier(8)

    def answer(body):
        together.wait(20)
        return says(f"To {body['messages'][-1]['content']}")

    provider.answer = answer
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: gateways[n % 2].ask([*history, user(f"Q{n}")], "c"), range(8)))

    chat = gateways[0].log.find("c")
    assert sorted(chat.audit(n).body for n in range(1, 10)) == sorted(provider.received)
    _, _, question, reply = gateways[0].texts("c")
    assert reply == f"To {question}" and gateways[0].log.verify().ok


def test_a_client_that_drops_finished_tool_steps_has_each_message_recorded_once(gateway, provider):
    history = []
    for n in range(30):
        provider.will(calls(("look", {"n": n})), f"Answer {n}")
        calling = gateway.ask([*history, user(f"Question {n}")], "c")
        found = {"role": "tool", "tool_call_id": "call_0", "content": f"Found {n}"}
        history += [user(f"Question {n}"), gateway.ask([*calling, found], "c")[-1]]
    assert gateway.chat.message_count == 120


@pytest.mark.parametrize("model", ["test", "another"])
def test_the_first_reply_can_be_regenerated(gateway, model):
    gateway.ask(talk(gateway, "A", "B", id="c")[:1], "c", model=model)
    assert gateway.texts() == ["A", "Reply 3."]


def test_a_cut_that_is_marked_is_no_edit(gateway, provider):
    image, history = {"type": "image_url", "image_url": {"url": "https://example.com/a"}}, []
    for n in range(3):
        said = {"type": "text", "text": f"What is picture {n}?"}
        provider.will(f"Answer {n}, at some length")
        gateway.ask([*history, user([said, image])], "c")
        placeholder = {"type": "text", "text": "[image omitted]"}
        history += [user([said, placeholder]), assistant(f"Answer {n}, at...")]
    assert gateway.texts() == recorded(gateway) and len(gateway.texts()) == 6
    assert list(fates(gateway).values()) == [*["changed_by_client"] * 4, "verbatim"]


def test_a_reply_from_an_apps_cache_does_not_open_anothers_history(serve, provider):
    gateway, cached = serve(use_policy=True), "Any item may be returned within a month. " * 9
    provider.will("Hello", cached)
    talk(gateway, "My card is 4111", "Refunds?")
    gateway.ask([user("Refunds?"), assistant(cached), user("And exchanges?")])
    assert "4111" not in provider.last_text
