"""What holds in every wire format, through the gateway and in process."""

import json
import threading

import anthropic
import openai
import pytest

from tests.gateway.apps import AnthropicApp, ChatApp
from tests.gateway.gateway import KEY, fates, stored_size, the_conversation
from tests.provider import JSON, RESET, Raw, calls, refuses, says
from tests.server.serving import eventually
from tests.trust.canary import holds
from turnlog import Policy, events

OSLO, CAIRO = ("weather", {"city": "Tromsø\n"}), ("weather", {"city": "开罗"})


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_is_one_conversation_with_each_message_once(connect, kind, provider, stream):
    app = connect(kind, stream=stream)
    first = calls(OSLO, CAIRO, reasoning="Both.", thinks_between_calls=True)
    first.chunks = ["Let me ", "look."]
    provider.will(first, calls(OSLO), says("It is ", "sunny.", usage=(900, 4, 800)))
    app.say("Weather?")
    app.say("Thanks")

    chat = the_conversation(app.log, provider)
    roles = ["user", "assistant", "tool", "tool", "assistant", "tool", "assistant"]
    assert [message.role for message in chat.history()] == [*roles, "user", "assistant"]
    _, calling, *_, answer, _, _ = chat.history()
    assert [json.loads(call.arguments) for call in calling.tool_calls] == [OSLO[1], CAIRO[1]]
    assert (answer.text, answer.usage.input, answer.usage.cached) == ("It is sunny.", 900, 800)
    assert set(fates(chat)) == {"verbatim"} and chat.system == "Be brief."
    assert [section.role for section in chat.audit().sections()][:3] == ["tools", "system", "user"]
    assert all(KEY in str(headers) for headers in provider.headers)


def test_the_provider_gets_the_very_bytes_that_an_sdk_wrote(connect, kind, provider):
    direct, recorded = kind(provider.url), connect(kind)
    for app in (direct, recorded):
        provider.signatures.clear()
        provider.will(calls(OSLO, reasoning="Hm."), "Done.")
        app.say('A "quoted"\tquestion, 中文')
        provider.received, app.received = [], provider.received
    assert recorded.received == direct.received


def test_purging_each_message_leaves_none_of_its_text(connect, kind, provider, path):
    app = connect(kind, "c", stream=True)
    arguments = {"city": 'canaryB\n"canaryB"', "canaryB": 41_111_111_111}
    provider.will(calls(("weather", arguments), reasoning="canaryB"), "canaryD", "Kept")
    app.say("canaryA")
    app.say("Kept")
    chat = app.log.find("c")
    for message, texts in zip(
        chat.history(),
        [["canaryA"], ["canaryB", "41111111111"], ["says result"], ["canaryD"]],
        strict=False,
    ):
        app.log.purge("c", message=message.seq)
        assert not any(holds(path, text) for text in texts)
    assert "Kept" in str(json.loads(chat.audit().body)) and app.log.verify().ok


@pytest.mark.parametrize("conversation", ["c", None])
def test_cleared_results_stay_in_the_history_and_storage_stays_linear(
    connect, kind, provider, conversation
):
    app, sizes = connect(kind, conversation), []
    app.history.append({"role": "user", "content": "Fix it"})
    for step in range(1, 81):
        provider.will(calls(("weather", {"step": step})))
        app.answer(app.call(), f"Result {step}")
        app.clear_results(keep=3)
        sizes.append(stored_size(app.log))

    chat = the_conversation(app.log, provider)
    results = [message.text for message in chat.history() if message.role == "tool"]
    assert results == [f"Result {step}" for step in range(1, 80)]
    assert fates(chat).count("changed_by_client") == 76 and "not_resent" not in fates(chat)
    assert sizes[79] - sizes[49] < 1.2 * (sizes[49] - sizes[19])


def test_the_time_in_a_long_prompt_and_a_first_message_costs_little(connect, kind, provider):
    app, rules = connect(kind), "".join(f"Rule {n} is to be kept. " for n in range(600))
    app.history.append({"role": "user", "content": ""})
    for n in range(30):
        app.prompt = f"It is 10:{n:02}.\n{rules}\nThe user's {n}th call."
        app.history[0]["content"] = f"Now: 2027-01-04 10:{n:02}"
        app.say(f"Question {n}")

    chat = the_conversation(app.log, provider)
    assert (chat.message_count, chat.system) == (61, app.prompt)
    assert fates(chat)[0] == "changed_by_client" and chat.history()[0].text.endswith("10:00")
    assert stored_size(app.log) < len(rules) + 30 * 4_000
    assert app.log.purge(matching="10:07.\nRule 0").events and b"is 10:0" not in chat.audit(8).body
    app.log.purge(matching="Rule 599")
    assert chat.system == "" and app.log.verify().ok


def test_an_error_reaches_the_sdk_as_the_providers_own(connect, kind, provider, path):
    app = connect(kind, "c")
    provider.will(refuses(429, f"Slow down, {KEY}", retry_after="7"))
    with pytest.raises(
        (openai.RateLimitError, anthropic.RateLimitError), match="Slow down"
    ) as caught:
        app.say("Hi")
    assert caught.value.response.headers["retry-after"] == "7" and not holds(path, KEY)
    app.call()
    assert [message.text for message in app.log.find("c").history()] == ["Hi", "Reply 2."]


def test_a_stream_that_breaks_raises_and_keeps_its_text(connect, kind, provider):
    app = connect(kind, "c", stream=True)
    provider.will(says("Half", RESET))
    with pytest.raises(Exception, match=r"(?i)connection"):
        app.say("Hi")
    reply = app.log.find("c").history()[-1]
    assert (reply.text, reply.status, reply.usage.estimated) == ("Half", "failed", True)


def test_our_own_refusal_reaches_the_sdk_with_its_reason(connect, kind, provider):
    app = connect(kind, "new~2")
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="cannot end in"):
        app.say("Hi")
    assert provider.received == []


def test_a_slow_reply_shows_while_it_streams_and_is_recorded_once(connect, kind, provider):
    app, go_on = connect(kind, "c", stream=True), threading.Event()
    provider.will(says("So far", go_on, ", and the rest"))
    asking = threading.Thread(target=app.say, args=["Hi"])
    asking.start()
    assert provider.hanging.wait(10)
    (saved,) = eventually(lambda: app.log.find("c").history()[1:])
    assert (saved.text, saved.status) == ("So far", "streaming")
    go_on.set()
    asking.join()
    assert the_conversation(app.log, provider).history()[-1].text == "So far, and the rest"


def test_a_custom_tool_call_has_its_name(connect, provider):
    app = connect(ChatApp)
    call = {"id": "c1", "type": "custom", "custom": {"name": "patch", "input": "*** Begin"}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    body = {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
    provider.will(Raw(json.dumps(body).encode(), content_type=JSON))
    app.say("Fix it")
    (recorded,) = the_conversation(app.log, provider).history()[1].tool_calls
    assert (recorded.name, recorded.arguments) == ("patch", "*** Begin")


@pytest.mark.parametrize("stream", [False, True])
def test_under_the_policy_a_tool_loop_is_valid_in_each_format(serve, kind, provider, stream):
    policy = Policy(max_tokens=900, summary_max_tokens=50)
    gateway = serve(use_policy=True, model=provider.model(kind.model), policy=policy)
    provider.strict = True
    app = kind(gateway.url, stream=stream)
    for n in range(6):
        provider.will(calls(OSLO, reasoning="Hm."), f"Answer {n}. " + "word " * 150)
        app.say(f"Question {n}")
    chat = the_conversation(gateway.log, provider)
    assert chat.message_count == 24 and "Summary" in provider.last_text
    assert all(request.tokens <= 900 for request in chat.requests())
    assert len({path.rpartition("/")[2] for path in provider.paths}) == 1


def test_under_the_policy_a_last_note_and_a_prefill_stay_as_they_are(serve, kind, provider):
    gateway = serve(use_policy=True, model=provider.model(kind.model))
    app, history = kind(gateway.url), []
    for n in range(3):
        tail = [{"role": "system", "content": f"Note {n}"}, {"role": "assistant", "content": "{"}]
        history.append({"role": "user", "content": f"Question {n}"})
        app.history = [*history, *tail]
        provider.will(f'"n": {n}}}')
        app.call()
        sent = provider.requests[-1]
        assert (sent.get("messages") or sent["input"])[-2:] == tail
        assert provider.last_text.count("Note") == 1 and "Continue" not in provider.last_text
        history.append({"role": "assistant", "content": f'{{"n": {n}}}'})
    (session,) = gateway.log.sessions()
    chat = gateway.log.find(session.id)
    assert fates(chat)[-3:] == ["verbatim"] * 3 and chat.audit().body == provider.received[-1]
    assert len(list(chat.events(of=[events.MessageAdded]))) == 12


def test_anthropics_edits_and_its_summary_show_in_the_audit(connect, provider, cli):
    app = connect(AnthropicApp, "c", stream=True)
    edit = {"type": "clear_tool_uses_20250919", "cleared_tool_uses": 2, "cleared_input_tokens": 900}
    provider.will(says("One", beside={"context_management": {"applied_edits": [edit]}}))
    app.say("A")
    chat = app.log.find("c")
    (removal,) = chat.audit().removed_by_provider
    assert (removal.kind, removal.count, removal.tokens) == ("clear_tool_uses", 2, 900)
    assert "clear tool uses, 2 cleared, 900 tokens" in cli("audit", "c", 1).out

    summary = {"type": "compaction", "content": "They said A.", "signature": "c2ln"}
    content = [summary, {"type": "text", "text": "Two"}]
    reply = {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn"}
    provider.will(Raw(json.dumps(reply).encode(), content_type=JSON))
    app.stream = False
    app.say("B")
    app.history[-1]["content"] = content
    app.say("C")
    assert [removal.kind for removal in chat.audit(2).removed_by_provider] == ["compaction"]
    assert fates(chat) == [*["compacted_by_provider"] * 3, "verbatim", "verbatim"]
    assert provider.requests[-1]["messages"][3]["content"] == content
    the_conversation(app.log, provider)
