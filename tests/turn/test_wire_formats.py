"""Each of the three wire formats, through a whole turn."""

import json

import pytest
from pydantic import BaseModel

import turnlog
from tests import sdk_types
from tests.provider import Raw, calls, says
from tests.talk import small_talk
from tests.turn.test_tools import add

FORMATS = ["openai-chat", "openai-responses", "anthropic"]
every_format = pytest.mark.parametrize("format", FORMATS)
TWO_CALLS = (("add", {"a": 1}), ("add", {"a": 2}))


class Sum(BaseModel):
    total: int


def is_audited(chat, provider):
    audits = [chat.audit(request.n) for request in chat.requests()]
    return [audit.body for audit in audits if audit.verified] == provider.received


@every_format
def test_every_request_is_what_the_sdks_types_allow(opened, provider, format):
    log = opened(model=provider.model(f"{format}:m"), policy=turnlog.Policy(max_tokens=900))
    chat = log.conversation("c", system="Be brief.")
    chat.extend(small_talk(40))
    step = calls(*TWO_CALLS, reasoning="Add them.", chunks=["One moment."])
    provider.will(step, "Done.", '{"total": 5}')
    chat.ask("Add", tools=[add], max_steps=2, params={"max_tokens": 50})
    assert chat.ask("In all?", schema=Sum).data == {"total": 5}

    assert chat.summaries() and is_audited(chat, provider)
    for body in provider.requests:
        sdk_types.check(format, body)


def test_a_conversation_changes_format_at_any_turn(chat, provider):
    for format in (*FORMATS, *FORMATS[::-1]):
        provider.will(calls(*TWO_CALLS, reasoning="Add them."), "Done.")
        assert chat.ask("Add", tools=[add], model=provider.model(f"{format}:m")).text == "Done."
    assert not provider.refused and is_audited(chat, provider)


@every_format
def test_the_audit_reads_each_format_alike(opened, provider, format):
    chat = opened(model=provider.model(f"{format}:m")).conversation("c", system="Be brief.")
    provider.will(calls(("add", {"a": 1})), "Done.")
    chat.ask("Add", tools=[add])
    _, *sections = chat.audit(2).sections()
    texts = ["".join(section.text.split()) for section in sections]
    assert texts == ["Bebrief.", "Add", 'add({"a":1})', '{"sum":2}']
    assert not chat.audit(2).diff().prefix_broken


@pytest.mark.parametrize(
    ("format", "thought", "call"),
    [("anthropic", "thinking", "tool_use"), ("openai-responses", "reasoning", "function_call")],
)
def test_reasoning_goes_back_in_its_order_inside_its_tool_loop(
    chat, provider, format, thought, call
):
    model = provider.model(f"{format}:m")
    step = calls(*TWO_CALLS, reasoning="First.", chunks=["Wait."], thinks_between_calls=True)
    provider.will(step, calls(("add", {"a": 3}), reasoning="Again."))
    chat.ask("Add", tools=[add], model=model)
    chat.ask("Thanks", tools=[add], model=model)

    def written(body):
        items = body["input"][1:6] if "input" in body else body["messages"][1]["content"]
        return [item["type"].replace("message", "text") for item in items]

    _, second, third, next_turn = provider.requests
    assert written(second) == written(third) == [thought, "text", call, thought, call]
    assert thought not in written(next_turn)
    assert not provider.refused and is_audited(chat, provider)


def test_responses_keeps_the_phase_of_a_remark_before_a_call(chat, provider):
    provider.will(calls(("add", {"a": 1}), chunks=["One moment."]))
    chat.ask("Add", tools=[add], model=provider.model("openai-responses:gpt-4.1"))
    assert provider.requests[1]["input"][1]["phase"] == "commentary"


@pytest.fixture
def at_openai(provider, monkeypatch):
    """As if the provider's address were OpenAI's own."""
    from turnlog.adapters.providers import names

    monkeypatch.setattr(names, "is_openais", lambda host: host in provider.url)


def test_openai_is_responses_only_at_its_own_address():
    def path(name, base_url):
        return turnlog.find_model(name, base_url=base_url).path

    own, other = "https://eu.api.openai.com/v1", "https://notapi.openai.com.example/v1"
    assert path("openai:m", own) == path("openai-responses:m", other) == "/responses"
    assert path("openai:m", other) == path("openai-chat:m", own) == "/chat/completions"


def test_a_program_written_for_chat_completions_works_at_openai(opened, provider, at_openai):
    chat = opened(model=provider.model("openai:gpt-6")).conversation("c")
    chosen = {"type": "function", "function": {"name": "add"}}
    params = {"max_tokens": 5, "reasoning_effort": "low", "tool_choice": chosen}
    chat.ask("Add", tools=[add], params=params)
    chat.ask("Count", params={"stop": ["3"]})

    responses, chat_only = provider.requests
    sdk_types.check("openai-responses", responses)
    assert (responses["reasoning"], chat_only["stop"]) == ({"effort": "low"}, ["3"])
    assert provider.paths == ["/v1/responses", "/v1/chat/completions"]
    assert "messages" in json.loads(chat.prepare("Mine").body)
    assert "messages" in json.loads(chat.prepare("Mine", model="openai:gpt-6").body)
    assert "input" in json.loads(chat.prepare("Mine", model="openai-responses:gpt-6").body)


@pytest.mark.parametrize(
    ("name", "address", "route"),
    [
        ("azure:d", "", "/openai/v1/responses"),
        ("azure-chat:d", "/", "/openai/v1/chat/completions"),
        ("azure:d", "/openai?api-version=1", "/openai/responses?api-version=1"),
        (
            "openai:d",
            "/openai/deployments/d/?api-version=1",
            "/openai/deployments/d/chat/completions?api-version=1",
        ),
    ],
)
def test_azure_gets_its_path_its_query_and_its_key(chat, provider, name, address, route):
    base_url = provider.url.removesuffix("/v1") + address
    chat.ask("Hi", model=turnlog.find_model(name, base_url=base_url, api_key="azure-key"))
    assert (provider.paths, provider.headers[0]["api-key"]) == ([route], "azure-key")


def test_a_failed_response_is_an_error_without_the_key(chat, provider):
    failed = {"error": {"code": "server_error", "message": "Bad test-key"}}
    event = json.dumps({"type": "response.failed", "response": failed}).encode()
    provider.will(Raw(b"data: %b\n\n" % event), Raw(b"data: %b\n\n" % event))
    with pytest.raises(turnlog.ProviderError, match=r"Bad \*\*\*"):
        chat.ask("Hi", model=provider.model("openai-responses:m"), retries=1)
    assert len(provider.received) == 2


@every_format
@pytest.mark.parametrize("size", [1, 3, 100])
def test_think_tags_are_reasoning(opened, provider, format, size):
    said = "\n<think>Let me <b>ponder</b>.</think>\n\nHello, <think> is a tag."
    provider.will(says(*(said[n : n + size] for n in range(0, len(said), size))))
    chat = opened(model=provider.model(f"{format}:m")).conversation("c")
    updates = heard(chat, "Hi")
    assert updates == {"reasoning": "Let me <b>ponder</b>.", "text": "Hello, <think> is a tag."}
    assert chat.history()[-1].content == updates["text"]


def heard(chat, question):
    import anyio

    updates = {"reasoning": "", "text": ""}

    async def listen():
        async with chat.send(question) as turn:
            async for update in turn:
                if update.type in updates:
                    updates[update.type] += update.text

    anyio.run(listen)
    return updates


@pytest.mark.parametrize("said", ["<thi", " <b>Bold</b>", "<"])
def test_what_only_starts_like_a_think_tag_is_text(chat, provider, said):
    provider.will(says(*said))
    assert heard(chat, "Hi") == {"reasoning": "", "text": said}


def test_kimi_gets_its_reasoning_back(chat, provider):
    provider.will(calls(("add", {"a": 1}), reasoning="Add them."))
    chat.ask("Add", tools=[add], model=provider.model("openai:kimi-k3"))
    assert provider.requests[1]["messages"][1]["reasoning_content"] == "Add them."


def test_claude_through_openrouter_gets_cache_marks(opened, provider):
    model = provider.model("openrouter:anthropic/claude-opus-5")
    chat = opened(model=model).conversation("c", system="Be brief.")
    provider.will("One", "Two", calls(("add", {"a": 1})))
    for question in ("First", "Second", "Add"):
        chat.ask(question, tools=[add])
    marked = [m["role"] for m in provider.requests[-1]["messages"] if "cache_control" in str(m)]
    assert marked == ["system", "assistant", "tool"]
    assert not any(chat.audit(n).diff().prefix_broken for n in (2, 3, 4))
    assert not provider.refused and is_audited(chat, provider)


@every_format
def test_a_cache_figure_that_was_not_reported_is_none(opened, provider, format):
    log = opened(model=provider.model(f"{format}:m"))
    chat = log.conversation("c")
    provider.will(
        says("A", usage=(100, 1)), says("B", usage=(100, 1, 0)), says("C", usage=(100, 1, 80))
    )
    assert chat.ask("Hi").usage.cached is log.usage()[0].cached_share is None
    assert [chat.ask("Hi").usage.cached for _ in range(2)] == [0, 80]
    assert log.usage()[0].cached_share == 0.4


def test_a_thought_with_one_of_its_tags_missing_is_not_the_reply(chat, provider):
    provider.will("Let me ponder.\n</think>\n\nHello", "End it with </think> there.", "<think>Hmm")
    assert [chat.ask("Hi").text for _ in range(2)] == ["Hello", "End it with </think> there."]
    with pytest.raises(turnlog.TurnFailed, match="before it had written any answer"):
        chat.ask("Hi")
