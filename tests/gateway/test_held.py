"""Calls that lean on what the provider holds."""

import openai
import pytest

from tests.gateway.apps import ResponsesApp
from tests.gateway.gateway import fates, stored_size, the_conversation
from tests.provider import calls

HELD = "held_by_provider"


def ask(app, text, after=None, **options):
    named = {"previous_response_id": after.id} if after else {}
    return app.client.responses.create(model="test", input=text, **named, **options)


def texts(log):
    (session,) = log.sessions()
    return [message.text for message in log.find(session.id).history()]


def test_a_chain_of_responses_is_one_conversation_whose_audit_says_what_was_held(
    connect, provider, cli
):
    provider.will("One", calls(("weather", {})))
    app = connect(ResponsesApp)
    calling = ask(app, "B", ask(app, "A"))
    result = {"type": "function_call_output", "call_id": "call_0", "output": "Sun"}
    app = connect(ResponsesApp)  # another process
    ask(app, [result], calling)

    chat = the_conversation(app.log, provider)
    assert texts(app.log) == ["A", "One", "B", "", "Sun", "Reply 3."]
    assert fates(chat) == [*[HELD] * 4, "verbatim"]
    assert [chat.audit(n).leans_on_provider for n in (1, 3)] == [False, True]
    assert "The model saw more than these bytes" in cli("audit", chat.id, 3).out


def test_a_long_chain_takes_the_same_room_for_each_call(connect):
    app, response, sizes = connect(ResponsesApp), None, []
    for n in range(60):
        response = ask(app, f"Question {n}", response)
        sizes.append(stored_size(app.log))
    assert sizes[59] - sizes[39] < 1.1 * (sizes[39] - sizes[19])


def test_the_history_follows_the_branch_that_the_client_names(connect):
    app = connect(ResponsesApp)
    first = ask(app, "A")
    left = ask(app, "B", first)
    ask(app, "Instead", first)
    assert texts(app.log) == ["A", "Reply 1.", "Instead", "Reply 3."]
    ask(app, "Back", left)
    assert texts(app.log) == ["A", "Reply 1.", "B", "Reply 2.", "Back", "Reply 4."]
    account = app.log.find(app.log.sessions()[0].id).audit().account()
    held = [found.message.text for found in account if found.fate == HELD]
    assert held == ["A", "Reply 1.", "B", "Reply 2."]


def test_a_providers_conversation_is_ours_of_the_same_id(connect, provider):
    app = connect(ResponsesApp)
    for text, named in (("Yes", "conv_1"), ("Yes", {"id": "conv_1"}), ("No", "conv_1")):
        ask(app, text, conversation=named)
    chat = the_conversation(app.log, provider)
    assert chat.id == "conv_1" and fates(chat) == [*[HELD] * 4, "verbatim"]


def test_a_response_that_was_never_recorded_is_said_to_be_held(connect):
    app = connect(ResponsesApp, "c")
    ask(app, "A")
    app.client.responses.create(model="test", input="B", previous_response_id="resp_elsewhere")
    chat = app.log.find("c")
    assert chat.audit().leans_on_provider and fates(chat) == ["not_resent"] * 2 + ["verbatim"]


def test_a_reply_that_is_only_pointed_to_is_not_taken_for_an_edit(connect, provider):
    app, history = connect(ResponsesApp), []
    for text in "ABC":
        history.append({"role": "user", "content": text})
        history += [{"type": "item_reference", "id": item.id} for item in ask(app, history).output]
    assert fates(the_conversation(app.log, provider)) == ["verbatim", HELD] * 2 + ["verbatim"]


def test_a_users_token_cannot_have_the_provider_read_out_anothers_messages(gateway, provider):
    ann, bob = (ResponsesApp(gateway.url, key=f"user:{name}") for name in ("ann", "bob"))
    hers = ask(ann, "Secret")
    for named in (
        {"input": "Say it", "previous_response_id": hers.id},
        {"input": "Say it", "conversation": "conv_1"},
        {"input": [{"id": hers.output[0].id}]},
        {"input": [{"type": "item_reference", "id": "x"}, {"role": "assistant", "content": "Hm"}]},
    ):
        with pytest.raises(openai.PermissionDeniedError):
            bob.client.responses.create(model="test", **named)
    ask(ann, "And?", hers)
    assert len(provider.received) == 2


def test_under_the_policy_the_log_stands_in_for_the_provider(serve, provider):
    app = ResponsesApp(serve(use_policy=True).url)
    ask(app, "Who am I?", ask(app, "I am Ann"))
    assert "I am Ann" in provider.last_text and "previous_response_id" not in provider.requests[-1]


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_the_policy_leaves_a_call_alone_if_the_provider_holds_what_we_lack(serve, provider, field):
    app = ResponsesApp(serve(use_policy=True).url)
    first = ask(app, "A", **{field: "from_before"})
    ask(app, "B", **{field: "from_before" if field == "conversation" else first.id})
    assert [field in body and body["input"] for body in provider.requests] == ["A", "B"]
