"""Agent frameworks with their default settings, through the gateway and in process."""

import asyncio

import agents
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from tests.gateway.gateway import KEY, fates, the_conversation
from tests.provider import calls
from turnlog.adapters.agents_session import TurnlogSession

OSLO, CAIRO = ("weather", {"city": "Oslo"}), ("weather", {"city": "Cairo"})
ROLES = ["user", "assistant", "tool", "tool", "assistant", "user", "assistant"]
agents.set_tracing_disabled(True)


def weather(city: str) -> str:
    """Today's weather."""
    return f"It is sunny in {city}. " * 20


@pytest.fixture
def both_formats(serve, provider, monkeypatch):
    """A gateway with a provider for each format, and apps' environment pointed at it."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    gateway = serve()
    monkeypatch.setenv("OPENAI_BASE_URL", gateway.url)
    monkeypatch.setenv("OPENAI_API_KEY", "operator")
    provider.will(calls(OSLO, CAIRO, reasoning="Both."), "Sunny.")
    return gateway


def roles(log, provider):
    chat = the_conversation(log, provider)
    assert set(fates(chat)) == {"verbatim"}
    return [message.role for message in chat.history()]


def test_the_agents_sdk(both_formats, provider):
    agent = agents.Agent("Helper", "Be brief.", tools=[agents.function_tool(weather)])

    async def talk():
        first = await agents.Runner.run(agent, "Weather?")
        await agents.Runner.run(agent, [*first.to_input_list(), {"role": "user", "content": "Ta"}])

    asyncio.run(talk())
    assert roles(both_formats.log, provider) == ROLES and provider.paths[0] == "/v1/responses"


@pytest.mark.parametrize("model", ["openai:gpt-test", "anthropic:claude-test"])
def test_langchains_create_agent(both_formats, provider, monkeypatch, model):
    monkeypatch.setenv("ANTHROPIC_API_URL", both_formats.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "operator")
    agent = create_agent(model, [weather], system_prompt="Be brief.")
    messages = agent.invoke({"messages": ["Weather?"]})["messages"]
    agent.invoke({"messages": [*messages, "Thanks"]})
    assert roles(both_formats.log, provider) == ROLES


def test_langchains_context_editing_leaves_no_placeholder(log, provider):
    provider.strict = False
    provider.will(*(calls(("weather", {"city": f"City {n}"})) for n in range(30)))
    model = ChatOpenAI(
        model="test", base_url=provider.url, api_key=KEY, http_client=log.http_client()
    )
    editing = ContextEditingMiddleware(
        edits=[ClearToolUsesEdit(trigger=200, clear_tool_inputs=True)]
    )
    create_agent(model, [weather], middleware=[editing]).invoke({"messages": ["Weather?"]})

    chat = the_conversation(log, provider)
    assert chat.message_count == 62 and "[cleared]" in provider.last_text
    assert all("sunny" in message.text for message in chat.history() if message.role == "tool")
    assert fates(chat).count("changed_by_client") == 2 * 27


def test_pydantic_ai(both_formats, provider):
    agent = pydantic_ai.Agent("openai:gpt-5", instructions="Be brief.", tools=[weather])

    async def talk():
        await agent.run("Thanks", message_history=(await agent.run("Weather?")).all_messages())

    asyncio.run(talk())
    assert roles(both_formats.log, provider) == ROLES


def test_pydantic_ai_in_process_with_anthropic(log, provider):
    provider.strict = False
    provider.will(calls(OSLO, CAIRO, reasoning="Both."), "Sunny.")
    options = {"base_url": provider.url.removesuffix("/v1"), "api_key": KEY}
    recording = AnthropicProvider(**options, http_client=log.async_http_client(user="ann"))
    agent = pydantic_ai.Agent(AnthropicModel("claude-test", provider=recording), tools=[weather])

    async def talk():
        await agent.run("Thanks", message_history=(await agent.run("Weather?")).all_messages())

    asyncio.run(talk())
    assert roles(log, provider) == ROLES and log.sessions()[0].user == "ann"


@pytest.mark.parametrize("kind", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_session_and_a_client_share_one_conversation(
    log, provider, kind, streams, from_the_start
):
    provider.strict = False

    async def talk(session, recording):
        provider.received.clear()
        provider.signatures.clear()
        provider.will(calls(OSLO, CAIRO, reasoning="Both."), "Sunny.", "Welcome.")
        for question in ("Weather?", "Thanks"):
            http = recording if from_the_start or question == "Thanks" else None
            client = openai.AsyncOpenAI(base_url=provider.url, api_key=KEY, http_client=http)
            agent = agents.Agent(
                "A", model=kind("test", client), tools=[agents.function_tool(weather)]
            )
            if streams:
                async for _ in agents.Runner.run_streamed(
                    agent, question, session=session
                ).stream_events():
                    pass
            else:
                await agents.Runner.run(agent, question, session=session)
        return await session.get_items(), await session.get_items(2), await session.pop_item()

    expected = asyncio.run(talk(agents.SQLiteSession("c"), None))
    session = TurnlogSession("c", log, user="ann")
    assert asyncio.run(talk(session, log.async_http_client(conversation="c"))) == expected

    chat = log.find("c")
    sent = provider.received if from_the_start else provider.received[-1:]
    assert [chat.audit(request.n).body for request in chat.requests()] == sent
    said = [message.text for message in chat.history() if message.text and message.role != "tool"]
    assert said == ["Weather?", "Sunny.", "Thanks"] and set(fates(chat)) == {"verbatim"}


@pytest.mark.anyio
async def test_an_agent_remembers_only_what_its_session_was_given(log, provider):
    session = TurnlogSession("c", log)
    items = [{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}]
    await session.add_items([*items, {"role": "user", "content": "C"}])
    client = openai.OpenAI(
        base_url=provider.url, api_key=KEY, http_client=log.http_client(conversation="c")
    )
    client.chat.completions.create(
        model="test", messages=[*items, {"role": "user", "content": "Is C rude?"}]
    )
    assert await session.get_items() == [*items, {"role": "user", "content": "C"}]
