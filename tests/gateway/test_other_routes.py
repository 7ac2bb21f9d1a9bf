"""What the gateway passes on unrecorded, what it refuses, and which provider gets a call."""

import json

import anthropic
import openai
import pytest

from tests.gateway.apps import AnthropicApp, ChatApp
from tests.gateway.gateway import KEY
from tests.provider import JSON, Provider, Raw, refuses


@pytest.fixture
def other(monkeypatch):
    """Anthropic's provider, beside the server's own."""
    server = Provider()
    server.strict = False
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropics-own-key")
    yield server
    server.close()


def test_embeddings_and_token_counts_pass_to_their_own_providers(gateway, provider, other):
    vector = {"data": [{"embedding": [0.5], "index": 0}], "echo": KEY}
    provider.will(Raw(json.dumps(vector).encode(), content_type=JSON, step=7))
    other.will(Raw(b'{"input_tokens":7}', content_type=JSON))
    embedded = ChatApp(gateway.url).client.embeddings.create(model="e", input="Hi")
    messages = [{"role": "user", "content": "Hi"}]
    counted = AnthropicApp(gateway.url).client.beta.messages.count_tokens(
        model="m", messages=messages, extra_query={"beta": "true"}
    )

    assert (embedded.data[0].embedding, embedded.echo, counted.input_tokens) == ([0.5], "***", 7)
    assert (provider.paths, other.paths) == (
        ["/v1/embeddings"],
        ["/v1/messages/count_tokens?beta=true"],
    )
    assert gateway.log.verify().events == 0


def test_each_provider_gets_its_own_key_in_its_own_way(gateway, provider, other):
    ChatApp(gateway.url).say("Hi")
    AnthropicApp(gateway.url).say("Hello")
    (ours,), (theirs,) = provider.headers, other.headers
    assert (ours["authorization"], ours["x-api-key"]) == (f"Bearer {KEY}", None)
    assert (theirs["authorization"], theirs["x-api-key"]) == (None, "anthropics-own-key")


def test_a_user_reaches_neither_another_route_nor_another_providers_key(gateway, provider, other):
    with pytest.raises(openai.PermissionDeniedError):
        ChatApp(gateway.url, key="user:ann").client.files.list()
    with pytest.raises(anthropic.InternalServerError, match="TURNLOG_MODEL"):
        AnthropicApp(gateway.url, key="user:ann").say("Hi")
    assert provider.paths == other.paths == []


def test_an_error_of_another_route_passes_as_it_is(gateway, provider):
    provider.will(refuses(404, "No such model"))
    with pytest.raises(openai.NotFoundError, match="No such model"):
        ChatApp(gateway.url).client.embeddings.create(model="e", input="Hi")


def test_a_path_cannot_leave_the_providers_address(gateway, provider):
    assert gateway.http.get("/%2e%2e/admin").status_code == 400 and provider.paths == []


def test_a_websocket_is_told_to_use_http(gateway):
    upgrade = {"connection": "Upgrade", "upgrade": "websocket"}
    assert gateway.http.get("/responses", headers=upgrade).status_code == 426


def test_a_gateway_that_is_its_own_provider_says_so(gateway, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", gateway.url)
    with pytest.raises(anthropic.BadRequestError, match="that of this gateway"):
        AnthropicApp(gateway.url).say("Hi")
