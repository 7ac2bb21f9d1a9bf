"""What a caller's own client hands back."""

import json

import anyio
import pytest

import turnlog
from tests import strict
from tests.conformance.entries import TOOLS, anthropic_message, tool_results, tool_uses
from tests.talk import assistant, call, result, small_talk, user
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

    strict.anthropic(body, {"signed": ("Cairo first.", signed_for, [])})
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
        ({"object": "response"}, "bad response"),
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


def test_a_late_result_reaches_the_very_next_request(chat):
    chat.extend([user("Run the job"), call(id="job")])
    chat.prepare("Done yet?")
    chat.add("assistant", "Not yet")
    chat.extend([result("The job is done", "job")])
    assert b"The job is done" in chat.prepare("And now?").body


def test_a_result_may_name_its_call_as_the_request_did(chat):
    chat.extend([user("Weather?"), call(id="functions.weather:0")])
    shown = chat.context().messages[1]["tool_calls"][0]["id"]
    chat.add("tool", "Sunny", tool_call_id=shown, member="ann")
    assert chat.prepare().messages[-1]["content"] == "Sunny"


def test_what_a_provider_ran_itself_is_kept_and_awaits_no_result(chat):
    hosted = [
        {"type": "web_search_call", "id": "w", "action": {"query": "weather"}},
        {"type": "mcp_list_tools", "id": "l", "tools": []},
        {"type": "image_generation_call", "id": "i", "result": "PICTURE"},
    ]
    said = {"type": "message", "role": "assistant", "content": "Sunny"}
    _, reply = chat.extend([user("Weather?"), *hosted, said])
    assert "PICTURE" in str(reply.content)
    assert chat.context().messages[1:] == [assistant("Sunny")]


def test_built_in_and_custom_tools_keep_their_input_and_output(chat):
    custom = {"id": "c", "type": "custom", "custom": {"name": "run", "input": "RAW"}}
    chat.add("user", "Go")
    chat.add_reply({"choices": [{"message": {"tool_calls": [custom]}, "finish_reason": "stop"}]})
    chat.extend(
        [
            result("Ran", "c"),
            {"type": "apply_patch_call", "call_id": "p", "operation": {"diff": "DIFF"}},
            {"type": "shell_call_output", "call_id": "p", "output": [{"stdout": "FILES"}]},
        ]
    )
    body = chat.prepare().body
    assert all(word in body for word in (b"RAW", b"Ran", b"DIFF", b"FILES"))


def test_langchains_usage_artifacts_and_json_results_are_taken(chat):
    from langchain_core.messages import AIMessage, ToolMessage

    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    chat.prepare("Go")
    made = [{"id": "a", "name": "find", "args": {}}]
    assert chat.add_reply(AIMessage("", tool_calls=made, usage_metadata=usage)).usage.input == 5
    chat.extend([ToolMessage([{"title": "x"}], tool_call_id="a", artifact=b"\x89PNG\xff")])
    assert chat.prepare().messages[-1]["content"] == '[{"title":"x"}]'


def test_a_text_that_citations_split_is_whole_again(chat):
    blocks = [
        {"type": "text", "text": "It is "},
        {"type": "text", "text": "green", "citations": []},
    ]
    assert chat.extend([{"role": "assistant", "content": blocks}])[0].content == "It is green"
