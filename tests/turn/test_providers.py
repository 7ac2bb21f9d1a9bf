"""Providers' answers as they were recorded, and their formats' rules."""

import json

import anyio
import pytest

import turnlog
from tests.provider import Raw, calls, says
from tests.turn.test_tools import add
from turnlog.engine.model.parts import text_of


def answer(provider, name, reply):
    async def collect(kind, text):
        heard[kind] += text

    heard, provider.strict = {"text": "", "reasoning": ""}, False
    provider.will(reply)
    completion = anyio.run(provider.model(name).send, b"{}", collect)
    assert heard["text"] == text_of(tuple(completion.parts))
    return completion, heard["reasoning"]


def events_of(data):
    lines = (line[5:].strip() for line in data.decode().split("\n") if line.startswith("data:"))
    return [json.loads(line) for line in lines if line != "[DONE]"]


def as_the_official_sdk_reads_it(provider, data, anthropic):
    """Text, calls, and tokens in and out."""
    provider.will(Raw(data))
    if anthropic:
        from anthropic import Anthropic

        client = Anthropic(base_url=provider.url[:-3], api_key="k")
        with client.messages.stream(
            model="x", max_tokens=1, messages=[{"role": "user", "content": "x"}]
        ) as stream:
            message = stream.get_final_message()
        text = "".join(block.text for block in message.content if block.type == "text")
        made = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        return text, made, (message.usage.input_tokens, message.usage.output_tokens)
    from openai import OpenAI

    client, text, made, usage = OpenAI(base_url=provider.url, api_key="k"), "", {}, None
    for chunk in client.chat.completions.create(
        model="x", messages=[{"role": "user", "content": "x"}], stream=True
    ):
        usage = chunk.usage or usage
        for delta in (choice.delta for choice in chunk.choices):
            text += (delta.content or "") + (delta.refusal or "")
            for call in delta.tool_calls or ():
                name, arguments = made.get(call.index, (call.function.name, ""))
                made[call.index] = (name, arguments + (call.function.arguments or ""))
    made = [(name, json.loads(arguments)) for name, arguments in made.values()]
    return text, made, (usage.prompt_tokens, usage.completion_tokens)


@pytest.mark.parametrize("step", [None, 1])
def test_every_recorded_stream_reads_as_the_official_sdks_read_it(provider, corpus, step):
    files = sorted(set(corpus.glob("streams/*.sse")) - set(corpus.glob("streams/*error*")))
    assert len(files) >= 16
    for file in files:
        data, anthropic = file.read_bytes(), file.name.startswith("anthropic")
        completion, _ = answer(
            provider, "anthropic:x" if anthropic else "openai:x", Raw(data, step=step)
        )
        made = [
            (p.name, json.loads(p.arguments)) for p in completion.parts if p.type == "tool_call"
        ]
        ours = (
            text_of(tuple(completion.parts)),
            made,
            (completion.usage.input, completion.usage.output),
        )
        assert ours == as_the_official_sdk_reads_it(provider, data, anthropic), file.name
        cut = {"openai_length_cutoff.sse": "length", "openai_refusal.sse": "refusal"}
        assert completion.reason == cut.get(file.name, "tool_calls" if made else "stop")


@pytest.mark.parametrize("step", [None, 1])
def test_recorded_reasoning_signatures_and_odd_answers_survive(provider, corpus, step):
    def recorded(name, model="openai:x", **more):
        data = (corpus / "streams" / name).read_bytes()
        return data, *answer(provider, model, Raw(data, step=step, **more))

    data, _, reasoning = recorded("deepseek_reasoning_content.sse")
    assert reasoning == "".join(
        e["choices"][0]["delta"].get("reasoning_content") or "" for e in events_of(data)
    )
    data, completion, _ = recorded("anthropic_thinking_signature_tool_use.sse", "anthropic:x")
    assert (
        len(completion.parts[0].signature) > 100 and completion.parts[0].signature.encode() in data
    )
    data, completion, _ = recorded("anthropic_redacted_thinking.sse", "anthropic:x")
    blocks = [event["content_block"] for event in events_of(data) if "content_block" in event]
    assert [json.loads(part.data) for part in completion.parts[:2]] == blocks[:2]
    data, completion, _ = recorded(
        "gemini_compat_nonstream_empty_call_id.json", content_type="application/json"
    )
    assert (completion.parts[-1].name, completion.usage.input) == ("get_current_time", 35)
    assert "thought_signature" in completion.parts[0].data
    with pytest.raises(turnlog.ProviderError, match="Token limit reached"):
        recorded("openrouter_midstream_error.sse")


@pytest.mark.parametrize(
    ("name", "status", "limit", "requested"),
    [
        ("context_anthropic", 400, 200_000, 3_333_404),
        ("context_deepseek", 400, 1_048_565, 1_250_025),
        ("context_gemini", 400, 1_048_576, None),
        ("context_openai", 400, None, None),
        ("context_openrouter", 400, 200_000, 2_500_021),
        ("too_large_tpm_openai", 429, 2_000_000, 2_500_013),
    ],
)
def test_too_long_is_recognised_in_every_recorded_shape(
    provider, corpus, name, status, limit, requested
):
    body = (corpus / f"streams/error_{name}.json").read_bytes()
    with pytest.raises(turnlog.ContextTooLong) as raised:
        answer(provider, "openai:x", Raw(body, status, "application/json", step=1))
    assert (raised.value.limit, raised.value.requested, raised.value.retryable) == (
        limit,
        requested,
        False,
    )


def stream(*deltas, finish="stop", ascii=True):
    chunks = [
        *({"choices": [{"delta": d}]} for d in deltas),
        {"choices": [{"finish_reason": finish}]},
    ]
    return Raw(
        "".join(f"data:{json.dumps(c, ensure_ascii=ascii)}\r\n\r\n" for c in chunks).encode(),
        step=1,
    )


def test_a_character_split_across_bytes_or_chunks_comes_whole(provider):
    assert (
        answer(provider, "openai:x", stream({"content": "花😀\u2028"}, ascii=False))[0]
        .parts[0]
        .text
        == "花😀\u2028"
    )
    halves = stream({"content": "a\ud83d"}, {"content": "\ude00 \ude00"})
    assert answer(provider, "openai:x", halves)[0].parts[0].text == "a😀 \ufffd"


def test_an_anthropic_error_after_a_200_is_an_error(provider):
    event = b'event: error\ndata: {"error":{"type":"overloaded_error","message":"Busy"}}\n\n'
    with pytest.raises(turnlog.ProviderError, match="Busy") as raised:
        answer(provider, "anthropic:x", Raw(event))
    assert raised.value.retryable


def test_geminis_calls_need_no_index_or_id_and_its_signature_goes_back(chat, provider):
    extra = {"google": {"thought_signature": 'c2ln"'}}
    first = {"function": {"name": "add", "arguments": '{"a": 1}'}, "extra_content": extra}
    second = {"id": "", "function": {"name": "add", "arguments": '{"a": 2}'}}
    provider.will(stream({"tool_calls": [first]}, {"tool_calls": [second]}))
    chat.ask("Go", tools=[add], model=provider.model("gemini:x"))
    _, called, *answered = provider.requests[1]["messages"]
    assert [call.get("extra_content") for call in called["tool_calls"]] == [extra, None]
    assert [message["content"] for message in answered] == ['{"sum":2}', '{"sum":3}']
    assert chat.audit(2).body == provider.received[1]


def test_deepseek_gets_its_reasoning_back_on_every_turn_with_tools(chat, provider):
    provider.will(
        says("One", reasoning="First thought"), calls(("add", {"a": 1}), reasoning="Second")
    )
    for _ in range(2):
        chat.ask("Go", tools=[add], model=provider.model("deepseek:deepseek-chat"))
    replies = [m for m in provider.requests[-1]["messages"] if m["role"] == "assistant"]
    assert [message["reasoning_content"] for message in replies] == ["First thought", "Second"]


def test_anthropic_gets_cache_marks_images_and_parameters_and_its_usage_is_whole(chat, provider):
    chat.configure(system="Be kind")
    provider.will("One", says("Two", usage=(100, 3, 90)))
    model, image = (
        provider.model("anthropic:x"),
        turnlog.ImagePart(url="data:image/png;base64,AAAA"),
    )
    chat.ask([image], model=model)
    assert chat.ask("More", model=model, params={"temperature": 0}).usage == turnlog.Usage(
        input=100, output=3, cached=90
    )
    body = provider.requests[-1]
    picture, reply, question = (message["content"][0] for message in body["messages"])
    assert picture["source"] == {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    assert ["cache_control" in block for block in (body["system"][0], reply, question)] == [
        True,
        True,
        False,
    ]
    assert (body["temperature"], provider.headers[-1]["anthropic-version"]) == (0, "2023-06-01")
