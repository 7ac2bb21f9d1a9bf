"""Real clients, which change only their base URL and key."""

import openai
import pytest
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI

from tests.gateway.gateway import system, the_conversation, user
from tests.provider import RESET, calls, refuses, says
from turnlog import Usage

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}


@pytest.fixture
def client(gateway):
    with openai.OpenAI(base_url=gateway.url, api_key="operator", max_retries=1) as client:
        yield client


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_client_runs_a_tool_loop(gateway, provider, client, stream):
    def complete():
        options = {"model": "gpt-test", "messages": messages, "tools": [WEATHER]}
        if not stream:
            return client.chat.completions.create(**options).choices[0].message
        with client.chat.completions.stream(**options) as streaming:
            return streaming.get_final_completion().choices[0].message

    provider.will(calls(("weather", {"city": "Oslo"})), says("It is ", "sunny.", usage=(30, 4)))
    messages = [system("Be brief."), user("Weather in Oslo?")]
    messages.append(complete())
    messages.append({"role": "tool", "tool_call_id": "call_0", "content": "Sun"})
    messages += [complete(), user("Thanks")]
    complete()

    chat = the_conversation(gateway.log, provider)
    history = chat.history()
    texts = ["Weather in Oslo?", "", "Sun", "It is sunny.", "Thanks", "Reply 3."]
    assert [message.text for message in history] == texts
    assert history[1].tool_calls[0].arguments == '{"city": "Oslo"}'
    assert chat.system == "Be brief."
    (usage,) = gateway.log.usage(["model"])
    assert (usage.model, usage.calls, usage.estimated) == ("openai:gpt-test", 3, 2)
    assert history[3].usage == Usage(input=30, output=4)
    assert history[5].usage.estimated and history[5].usage.input == chat.audit().tokens


@pytest.mark.parametrize("streaming", [False, True])
def test_langchain_runs_a_tool_loop(gateway, provider, streaming):
    model = ChatOpenAI(model="test", base_url=gateway.url, api_key="operator", streaming=streaming)
    model = model.bind_tools([WEATHER])
    provider.will(calls(("weather", '{"city":"Tromsø","days":2}')), "Snow.", "Welcome.")
    messages = [SystemMessage("Be brief."), HumanMessage("Weather?")]
    messages += [model.invoke(messages), ToolMessage("Snowing", tool_call_id="call_0")]
    messages += [model.invoke(messages), HumanMessage("Thanks")]

    assert model.invoke(messages).content == "Welcome."
    assert the_conversation(gateway.log, provider).message_count == 6


def test_a_clients_own_retry_records_the_question_once(gateway, provider, client):
    provider.will(refuses(429, "Slow down", retry_after_ms="1"), "Hello.")
    named = {"X-Conversation-Id": "c"}
    client.chat.completions.create(model="test", messages=[user("Hi")], extra_headers=named)
    assert gateway.texts("c") == ["Hi", "Hello."]
    assert len(gateway.log.find("c").requests()) == 2


def test_the_openai_client_raises_when_the_providers_stream_breaks(provider, client):
    provider.will(says("Half", RESET))
    with pytest.raises(openai.APIError, match="connection to openai"):
        list(client.chat.completions.create(model="test", messages=[user("Hi")], stream=True))


def test_the_providers_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["test"]
