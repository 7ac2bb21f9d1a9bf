"""Against a real llama.cpp server with a context of 2,048 tokens: see tests/local_model.py."""

import json
from pathlib import Path

import pytest

import turnlog
from tests.conftest import needs
from tests.talk import kinds, small_talk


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


@pytest.mark.parametrize("provider_name", ["openai", "anthropic"])
def test_both_formats_work_and_recover_from_a_context_overflow(opened, url, provider_name):
    model = turnlog.find_model(f"{provider_name}:local", base_url=url)
    policy = turnlog.Policy(strategy="truncate", recall=False)
    chat = opened(
        model=model, policy=policy, params={"max_tokens": 12, "temperature": 0}
    ).conversation("a")
    assert "Paris" in chat.ask("What is the capital of France?").text
    chat.extend(small_talk(150))
    reply = chat.ask("What is the capital of Italy?")
    assert (reply.status, bool(reply.text)) == ("completed", True)
    assert 0 < reply.usage.input <= 2_048 and "limit.learned" in kinds(chat)
