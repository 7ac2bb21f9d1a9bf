"""Against a real llama.cpp server with a context of 2,048 tokens: see tests/local_model.py."""

import json
from pathlib import Path

import httpx2
import pytest

import turnlog
from tests.conftest import needs
from tests.provider import Raw, calls
from tests.talk import kinds, small_talk
from tests.turn.test_tools import add
from tests.turn.test_wire_formats import FORMATS, every_format, is_audited


@pytest.fixture
def url():
    return needs("TURNLOG_TEST_MODEL", "the URL of a llama.cpp server")


def test_chat_holds_a_conversation_through_a_compaction_and_a_restart(cli, url, opened):
    Path("small.yml").write_text("context: {maxTokens: 420, preserveRecentMessages: 2}")
    settings = {
        "OPENAI_BASE_URL": url,
        "TURNLOG_MODEL": "openai:local",
        "TURNLOG_CONFIG": "small.yml",
    }
    chat = ("chat", "-c", "trip", "--param", "max_tokens=40", "--param", "temperature=0")
    cities = ["Paris", "Rome", "Oslo", "Cairo", "Lima", "Tokyo", "Quito", "Delhi"]
    questions = [f"Tell me what a visitor should see in {city}, and why." for city in cities]
    assert cli(*chat, input="\n".join(questions).encode(), **settings).out.strip()
    assert cli(*chat, "What is the capital of France?", **settings).out.strip()
    history = json.loads(cli("show", "trip", "--json").out)
    assert [message["status"] for message in history] == ["completed"] * 18
    assert "summary" in [
        request["purpose"] for request in json.loads(cli("audit", "trip", "--json").out)
    ]
    assert opened().find("trip").audit().account()[0].fate != "verbatim"
    assert history[-1]["usage"]["input"] > 0
    cli("verify")


@every_format
def test_each_format_works_and_recovers_from_a_context_overflow(opened, url, format):
    model = turnlog.find_model(f"{format}:local", base_url=url)
    policy = turnlog.Policy(strategy="truncate", recall=False)
    chat = opened(
        model=model, policy=policy, params={"max_tokens": 12, "temperature": 0}
    ).conversation("a")
    assert "Paris" in chat.ask("What is the capital of France?").text
    chat.extend(small_talk(150))
    reply = chat.ask("What is the capital of Italy?")
    assert (reply.status, bool(reply.text)) == ("completed", True)
    assert 0 < reply.usage.input <= 2_048 and "limit.learned" in kinds(chat)


@every_format
def test_a_tool_loop_a_compaction_a_restart_and_a_change_of_format(opened, url, provider, format):
    """The scripted provider makes the calls, which this small model cannot. It passes every other
    request on unchanged, and so knows the bytes that llama.cpp received."""
    statuses = []

    def pass_on(_):
        address = url.removesuffix("/v1") + provider.paths[-1]
        kind = {"content-type": "application/json"}
        answer = httpx2.post(address, content=provider.received[-1], headers=kind, timeout=120)
        statuses.append(answer.status_code)
        return Raw(answer.content, answer.status_code, answer.headers["content-type"])

    def chat(format):
        params = {"max_tokens": 16, "temperature": 0}
        log = opened(model=provider.model(f"{format}:local"), params=params)
        return log.conversation("a", system="Be brief.", policy=turnlog.Policy(max_tokens=500))

    provider.answer = pass_on
    provider.summaries.extend([pass_on] * 20)
    provider.will(calls(("add", {"a": 1}), ("add", {"a": 2})))
    replies = [chat(format).ask("What are 1 + 1 and 2 + 1?", tools=[add])]
    replies += [chat(other).ask("Name a city in France.") for other in FORMATS]
    chat(format).extend(small_talk(12))
    replies += [chat(other).ask("Name a city in Italy.") for other in (format, *FORMATS)]

    assert all(
        reply.status == "completed" and reply.text and reply.usage.input for reply in replies
    )
    assert "summary" in [request.purpose for request in chat(format).requests()]
    assert chat(format).audit().account()[0].fate != "verbatim"
    assert set(statuses) == {200} and is_audited(chat(format), provider)
