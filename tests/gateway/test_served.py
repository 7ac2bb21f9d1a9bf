"""The gateway behind the real `turnlog serve`, with its tokens."""

import signal

import anthropic
import openai
import pytest

from tests.gateway.apps import AnthropicApp
from tests.gateway.gateway import KEY, user
from tests.provider import HANG, says
from tests.server.serving import TOKEN, Process, eventually


@pytest.fixture
def served(path, provider):
    """Starts the command with some flags, and gives the gateway's address."""
    settings = {"TURNLOG_DB": path, "TURNLOG_TOKEN": TOKEN, "TURNLOG_MODEL": "openai:test"}
    settings |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": KEY}
    processes = []

    def start(*flags):
        processes.append(Process("-m", "turnlog", "serve", "--port", "0", *flags, **settings))
        return f"{processes[-1].url}/v1"

    start.processes = processes
    yield start
    for process in processes:
        process.close()


def complete(url, token, text, **options):
    client = openai.OpenAI(base_url=url, api_key=token, default_headers={"X-Conversation-Id": "c"})
    return client.chat.completions.create(model="test", messages=[user(text)], **options)


def test_an_app_changes_only_its_base_url_and_key(served, provider, cli, log):
    url, ann = served(), cli("token", "ann", TURNLOG_TOKEN=TOKEN).out.strip()
    provider.will(says("So far", HANG))
    with complete(url, ann, "Hi", stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)

    chat = log.find("@ann/c", user="ann")
    (reply,) = eventually(lambda: chat.history()[1:])
    assert (reply.text, reply.status) == ("So far", "interrupted")
    assert cli("audit", "@ann/c", 1, "--raw").stdout == provider.received[0]
    assert provider.headers[0]["authorization"] == f"Bearer {KEY}"
    with pytest.raises(openai.AuthenticationError):
        complete(url, "wrong", "Hi")
    with pytest.raises(openai.PermissionDeniedError):
        complete(url, TOKEN, "Hi", user="bob", extra_headers={"X-Conversation-Id": "@ann/c"})
    assert len(provider.received) == 1


def test_the_flag_lets_the_policy_build_the_context(served, provider):
    url = served("--gateway-policy")
    complete(url, TOKEN, "I am Ann")
    complete(url, TOKEN, "Who am I?")
    assert "I am Ann" in provider.last_text


def test_anthropics_sdk_sends_its_token_in_its_own_way(served, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    url, provider.strict = served(), False
    AnthropicApp(url, key=TOKEN).say("Hi")
    with pytest.raises(anthropic.AuthenticationError):
        AnthropicApp(url, key="wrong").say("Hi")
    assert len(provider.received) == 1 and TOKEN not in str(provider.headers[0])


def test_a_reply_outlasts_a_server_that_is_killed_in_mid_stream(served, provider, log):
    provider.will(says("So far", HANG))
    stream = complete(served(), TOKEN, "Hi", stream=True)
    eventually(lambda: log.find("c").history()[1:])
    served.processes[0].end(signal.SIGKILL)
    stream.close()
    assert log.find("c").history()[-1].text == "So far"

    complete(served(), TOKEN, "Are you there?")
    texts = [message.text for message in log.find("c").history()]
    assert texts == ["Hi", "So far", "Are you there?", "Reply 2."] and log.verify().ok
