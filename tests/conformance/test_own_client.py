"""What a caller's own client hands back."""

import json

import anyio
import pytest

import turnlog
from tests import strict
from tests.conformance.entries import TOOLS, anthropic_message, tool_results, tool_uses
from tests.talk import assistant, call, small_talk, user
from turnlog.adapters.agents_session import TurnlogSession

THINKING = {"type": "thinking", "thinking": "Cairo first.", "signature": "signed"}
STEP = {"toolu_1": "Cairo"}


def for_anthropic(chat, *message):
    return json.loads(chat.prepare(*message, model="anthropic:claude", tools=TOOLS).body)


def test_anthropics_blocks_go_back_as_they_came(log):
    chat = log.conversation("c")
    chat.extend([user("Weather?"), assistant([THINKING, *tool_uses(STEP)]), tool_results(STEP)])
    _, calling, answering = for_anthropic(chat)["messages"]
    assert calling == assistant([THINKING, *tool_uses(STEP)])
    del answering["content"][0]["cache_control"]
    assert answering == tool_results(STEP)


@pytest.mark.parametrize("prompt", ["Be brief.", "Be thorough."])
def test_thinking_goes_back_only_after_the_prefix_that_it_was_signed_for(opened, prompt):
    chat = opened().conversation("c", system="Be brief.")
    signed_for = strict.prefix(for_anthropic(chat, "Weather?"))
    chat.add("assistant", anthropic_message(THINKING, *tool_uses(STEP)).content)
    chat.extend([tool_results(STEP)])

    body = for_anthropic(opened().conversation("c", system=prompt))  # as in another process

    strict.anthropic(body, {"signed": ("Cairo first.", signed_for)})
    assert (THINKING in body["messages"][1]["content"]) == (prompt == "Be brief.")


def test_a_reply_is_not_linked_to_a_request_that_a_later_message_overtook(log):
    chat = log.conversation("c")
    request = chat.prepare("Hello")
    chat.add("user", "Are you there?")
    assert chat.add("assistant", "Yes").request == 0
    assert chat.add_reply(assistant("Hi"), request).request == request.event.seq


@pytest.mark.parametrize(
    ("response", "problem"),
    [
        ("Hello", "must be a mapping"),
        (user("Hello"), "of the assistant"),
        ({"choices": []}, "bad response"),
        ({"object": "response"}, "'output' is missing"),
    ],
)
def test_what_is_no_reply_is_refused(log, response, problem):
    with pytest.raises(turnlog.InvalidInput, match=problem):
        log.conversation("c").add_reply(response)


def test_another_conversations_request_is_refused(log):
    request = log.conversation("a").prepare("Hello")
    log.conversation("b").prepare("Hi")
    with pytest.raises(turnlog.InvalidInput, match="not one of conversation b"):
        log.conversation("b").add_reply(assistant("Yes"), request)


def test_a_batch_lands_whole_or_not_at_all(log):
    chat = log.conversation("c")
    first, _ = chat.extend(small_talk(2))
    batch = turnlog.Batch().retract(first.seq).add("user", "New")
    with pytest.raises(turnlog.Conflict):
        chat.write(batch, expect=first.seq)
    with pytest.raises(turnlog.NotFound):
        chat.write(turnlog.Batch().clear().retract(99))
    assert chat.seq == 3
    assert chat.write(batch, expect=3) == [next(chat.newest())]


def test_a_session_pops_one_item_at_a_time_of_a_message_that_makes_several(log):
    calling = call(id="c1", text="Let me look")
    calling["tool_calls"] += call(id="c2")["tool_calls"]
    log.conversation("c").extend([user("Look twice"), calling])
    session = TurnlogSession("c", log)
    items = anyio.run(session.get_items)
    assert len(items) == 4
    while items:
        assert anyio.run(session.pop_item) == items.pop()
        assert anyio.run(session.get_items) == items
