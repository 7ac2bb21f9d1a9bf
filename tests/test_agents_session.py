import json

import anyio
import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

import turnlog
from tests.provider import calls
from turnlog.adapters.agents_session import TurnlogSession

pytestmark = pytest.mark.anyio
set_tracing_disabled(True)

ITEMS = [
    {"content": "Plain", "role": "user"},
    {"role": "user", "content": "Other order, half an emoji \ud83d, \x00 and 中文"},
    {"content": "", "role": "user"},
    {"role": "developer", "content": "role"},
    {
        "role": "user",
        "content": [
            {"type": "input_text", "text": "What is this?"},
            {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"},
        ],
    },
    {"id": "rs", "type": "reasoning", "summary": [{"text": "Hm"}], "encrypted_content": "xyz"},
    {"type": "function_call", "call_id": "c1", "name": "look", "arguments": '{"q": "x"}'},
    {"type": "function_call_output", "call_id": "c1", "output": "Found"},
    {"type": "web_search_call", "id": "ws", "action": {"type": "search", "query": "q"}},
    {"type": "computer_call_output", "call_id": "c2", "output": {"type": "computer_screenshot"}},
    {"type": "not_invented_yet", "big": 2**70, "nothing": None, "ratio": 1.0},
    {"type": "message", "role": "critic", "content": 3},
    {
        "id": "msg",
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": 'It says "hi".', "annotations": []}],
    },
]


def said(*texts):
    return [{"content": text, "role": "user"} for text in texts]


@function_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}"


@pytest.fixture
async def agent(provider):
    async with AsyncOpenAI(base_url=provider.url, api_key="test-key") as client:
        yield Agent("Forecaster", tools=[weather], model=OpenAIChatCompletionsModel("test", client))


async def test_items_come_back_exactly_after_a_restart(store):
    first = TurnlogSession("s", store)
    await first.add_items(ITEMS)
    first.close()
    second = TurnlogSession("s", store)
    assert json.dumps(await second.get_items()) == json.dumps(ITEMS)
    assert second.log.verify().ok
    second.close()


async def test_the_runner_sends_what_it_sends_with_sqlite_session(agent, provider, log):
    sent = []
    for session in (SQLiteSession("s"), TurnlogSession("s", log)):
        provider.will(calls(("weather", {"city": "Oslo"})), "Sunny.", "Oslo.", "Bye.")
        await Runner.run(agent, "Weather in Oslo?", session=session)
        assert (await Runner.run(agent, "Where?", session=session)).final_output == "Oslo."
        async for _ in Runner.run_streamed(agent, "Thanks", session=session).stream_events():
            pass
        sent.append(provider.received[-4:])
        session.close()
    assert sent[0] == sent[1]
    texts = ["Weather in Oslo?", "", "Sunny in Oslo", "Sunny.", "Where?", "Oslo.", "Thanks", "Bye."]
    assert [message.text for message in log.find("s").history()] == texts


async def test_limits_pops_and_clears_do_as_in_sqlite_session():
    outcomes = []
    for kind in (SQLiteSession, TurnlogSession):
        session = kind("s", session_settings={"limit": 2})
        seen = [await session.pop_item(), await session.clear_session()]
        await session.add_items(said("a", "b", "c", "d"))
        seen += [await session.get_items(limit) for limit in (None, 0, 1, 9, -1)]
        seen += [await session.pop_item(), await session.get_items(9)]
        await session.clear_session()
        seen += [await session.get_items(9), await session.pop_item()]
        await session.add_items(said("e"))
        outcomes.append([*seen, await session.get_items()])
        session.close()
        with pytest.raises(RuntimeError, match="closed"):
            await session.get_items()
    assert outcomes[0] == outcomes[1]


async def test_a_pop_and_a_clear_are_events(log):
    session = TurnlogSession("s", log)
    await session.add_items(said("a", "b"))
    await session.pop_item()
    await session.clear_session()
    kinds = [event.type for event in log.find("s").events(1)]
    assert kinds == ["message.added", "message.added", "messages.withdrawn", "context.cleared"]


async def test_concurrent_pops_each_get_their_own_item(opened, store):
    sessions = [TurnlogSession("s", opened(store)) for _ in range(2)]
    await sessions[0].add_items(said(*"abcdefgh"))
    popped = []

    async def pop(session):
        popped.append((await session.pop_item())["content"])

    async with anyio.create_task_group() as tasks:
        for session in sessions * 4:
            tasks.start_soon(pop, session)
    assert sorted(popped) == list("abcdefgh")


async def test_a_window_reads_no_more_rows_from_a_longer_log(opened, monkeypatch):
    rows_read = []
    for name, length in (("short", 640), ("long", 6_400)):
        await TurnlogSession(name, opened()).add_items(said(*map(str, range(length))))
        cold, rows = opened(), []
        read = cold._wiring.store.read

        def counted(*args, read=read, rows=rows, **kwargs):
            rows.extend(found := read(*args, **kwargs))
            return found

        monkeypatch.setattr(cold._wiring.store, "read", counted)
        assert len(await TurnlogSession(name, cold).get_items(10)) == 10
        rows_read.append(len(rows))
    assert rows_read[0] == rows_read[1] < 100


async def test_show_prints_the_items_as_a_conversation(path, cli):
    session = TurnlogSession("s", path)
    await session.add_items(ITEMS)
    session.close()
    shown = cli("show", "s").out
    assert all(text in shown for text in ("Plain", 'look({"q": "x"})', "Found", 'It says "hi".'))


async def test_a_purged_item_leaves_the_session_and_the_file(log, tmp_path):
    session = TurnlogSession("s", log)
    await session.add_items([{"role": "user", "content": "canary", "id": "1"}, *said("kept")])
    log.purge("s", message=log.find("s").history()[0].seq)
    assert await session.get_items() == said("kept")
    assert not any(b"canary" in file.read_bytes() for file in tmp_path.glob("chat.db*"))


async def test_an_agent_can_go_on_from_a_conversation_written_another_way(agent, provider, log):
    call = {"id": "c", "function": {"name": "weather", "arguments": "{}"}}
    chat = log.conversation("s")
    chat.add("user", "Weather?")
    chat.add("assistant", None, tool_calls=[call])
    chat.add("tool", "Hail", tool_call_id="c")
    chat.add("assistant", "It hails.")
    await Runner.run(agent, "Really?", session=TurnlogSession("s", log))
    roles = [message["role"] for message in provider.requests[-1]["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


async def test_a_bad_item_adds_none_of_its_batch(log):
    session = TurnlogSession("s", log)
    with pytest.raises(turnlog.InvalidInput):
        await session.add_items([*said("a"), {"content": object()}])
    assert await session.get_items() == []


async def test_a_session_starts_anew_after_a_delete_and_keeps_to_its_user(log):
    session = TurnlogSession("s", log, user="ann")
    await session.add_items(said("a"))
    log.find("s").delete()
    await session.add_items(said("b"))
    assert await session.get_items() == said("b")
    with pytest.raises(turnlog.NotOwner):
        await TurnlogSession("s", log, user="bob").get_items()
