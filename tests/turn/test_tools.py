import random
import threading

import anyio
import pytest

import turnlog
from tests.provider import HANG, calls, says
from tests.talk import small_talk, user
from tests.turn.test_turn import updates_of

pytestmark = pytest.mark.anyio


def add(a: int, b: int = 1) -> dict:
    """Add two numbers."""
    return {"sum": a + b}


def results(chat):
    return [(m.parts[0].outcome, m.text) for m in chat.history() if m.role == "tool"]


async def test_a_typed_function_is_offered_called_and_answered(chat, provider):
    provider.will(calls(("add", {"a": "2", "b": 3})), "It is 5")
    updates = await updates_of(chat.send("2+3?", tools=[add]))
    assert [update.type for update in updates] == [
        "begin",
        "tool_call",
        "tool_result",
        "text",
        "completed",
    ]
    function = provider.requests[0]["tools"][0]["function"]
    assert (function["description"], function["parameters"]["required"]) == (
        "Add two numbers.",
        ["a"],
    )
    assert provider.requests[1]["messages"][-1]["content"] == '{"sum":5}'


def test_calls_run_in_parallel_whether_sync_or_async(chat, provider):
    both = threading.Barrier(2, timeout=20)

    def blocking() -> str:
        both.wait()
        return "first"

    async def awaiting() -> str:
        await anyio.to_thread.run_sync(both.wait)
        return "second"

    provider.will(calls(("blocking", ""), ("awaiting", {})))
    chat.ask("Go", tools=[blocking, awaiting])
    assert [m["content"] for m in provider.requests[1]["messages"][2:]] == ["first", "second"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (("add", {"a": "x"}), "a: Input should be"),
        (("add", "{oops"), "Invalid JSON"),
        (("nope", {}), "no such tool"),
        (("fail", {}), "ZeroDivisionError"),
    ],
)
def test_a_tools_error_goes_back_to_the_model(chat, provider, call, error):
    provider.will(calls(call))
    assert chat.ask("Go", tools=[add, turnlog.Tool(lambda: 1 / 0, "fail")]).status == "completed"
    assert error in provider.requests[1]["messages"][-1]["content"]
    assert results(chat)[0][0] == "error"


def test_the_loop_is_bounded_and_its_last_step_asks_for_an_answer(chat, provider):
    provider.answer = lambda _: calls(("add", {"a": 1}))
    with pytest.raises(turnlog.TurnFailed, match="after 3 steps"):
        chat.ask("Go", tools=[add], max_steps=3)
    assert [body.get("tool_choice") for body in provider.requests] == [None, None, "none"]


async def test_an_interrupt_works_while_a_tool_runs(chat, provider):
    release = threading.Event()
    provider.will(calls(("slow", {}), ("add", {"a": 1})))
    async with chat.send("Go", tools=[turnlog.Tool(lambda: release.wait(30), "slow"), add]) as turn:
        async for update in turn:
            if update.type == "tool_result":
                await chat.ainterrupt()
    release.set()
    assert (update.type, [outcome for outcome, _ in results(chat)]) == (
        "interrupted",
        ["ok", "interrupted"],
    )
    assert (await chat.aask("And now?")).status == "completed"


def test_the_model_can_search_and_read_its_own_record_and_no_other(opened, provider):
    log = opened(model=provider.model(), policy=turnlog.Policy(max_tokens=900, recall=False))
    log.conversation("other").add("user", "The kiln is secret.")
    chat = log.conversation("a")
    fact = chat.extend([user("The kiln is cold."), *small_talk(99, 1)])[0]
    provider.will(
        calls(("search_record", {"query": "kiln"})),
        calls(("read_record", {"first": fact.seq, "count": 2})),
    )
    chat.ask("Look", tools=[turnlog.search_record, turnlog.read_record])
    (_, found), (_, read) = results(chat)
    assert found.startswith(f"#{fact.seq} ") and found.endswith('["user", "The kiln is cold."]')
    assert read.startswith(found) and "Line 1 " in read


@pytest.mark.parametrize("seed", range(3))
async def test_strict_providers_accept_a_long_agent_run_that_changes_provider(
    opened, provider, seed
):
    rng = random.Random(seed)

    def fetch(words: int, note: str = "") -> str:
        return "data " * words

    def agent(body):
        arguments = [
            {"words": rng.choice([0, 20, 300, 3_000]), "note": 'a "q" \\ 花\n'}
            for _ in range(rng.randint(1, 3))
        ]
        return rng.choices(
            [
                calls(
                    *(("fetch", given) for given in arguments),
                    reasoning="Let me look",
                    chunks=rng.choice([[], ["Looking"], [" "]]),
                ),
                calls(("fetch", '{\n "words": 1}' if "max_tokens" not in body else {})),
                says("The data is in.", reasoning="Done"),
                says("Half a", HANG),
                says(),
            ],
            [6, 1, 4, 1, 0.5],
        )[0]

    provider.answer = agent
    chat = opened(policy=turnlog.Policy(max_tokens=1_500), tools=[fetch]).conversation(
        "a", system="Work"
    )
    image = turnlog.ImagePart(url="data:image/png;base64,AAAA", detail="low")
    for n in range(30):
        model = provider.model(
            rng.choice(["openai:gpt-5", "anthropic:x", "anthropic:x", "deepseek:deepseek-chat"])
        )
        question = [turnlog.TextPart(text=f"Task {n}: the data?"), *[image] * (n % 7 == 0)]
        async with chat.send(
            question, model=model, params={"max_tokens": 99} if "gpt" in model.name else {}
        ) as turn:
            async for update in turn:
                if update.text == "Half a" or (update.type == "tool_call" and rng.random() < 0.05):
                    turn.stop()
        assert provider.refused == []
    bodies = [chat.audit(request.n).body for request in chat.requests()]
    assert [body for body in bodies if body in provider.received] == provider.received
    assert (
        chat.summaries()
        and b'"signature"' in b"".join(bodies)
        and b"Let me look" in b"".join(bodies)
    )
    assert opened().verify().ok


def test_a_result_that_repeats_a_message_goes_with_it_whatever_the_tool_is_called(chat, provider):
    def look_back(question: turnlog.Question):
        return {"said": [message.text.upper() for message in question.search("locker")]}

    secret = chat.add("user", "My locker code is 4711")
    provider.will(calls(("look_back", {})), "I looked.")
    chat.ask("What did I say?", tools=[look_back])
    assert "LOCKER CODE" in chat.history()[-2].text
    chat.retract(secret.seq)
    assert [message.role for message in chat.history()] == ["user", "assistant", "assistant"]
