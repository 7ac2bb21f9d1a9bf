"""What is particular to `http_client`."""

import gzip

import httpx2
import openai
import pytest

import turnlog
from tests.gateway.gateway import KEY, user
from tests.provider import HANG, JSON, Raw, says
from tests.streams import whole_chat_completion


def client_of(log, provider, **named):
    provider.strict = False
    return openai.OpenAI(base_url=provider.url, api_key=KEY, http_client=log.http_client(**named))


def test_a_header_names_the_conversation_and_the_user_for_one_call(log, provider):
    create = client_of(log, provider, conversation="usual", user="ann").chat.completions.create
    named = {"X-Conversation-Id": "other", "X-Conversation-User": "bob"}
    create(model="test", messages=[user("A")], extra_headers=named)
    create(model="test", messages=[user("B")], user="a-hash-for-the-provider")
    assert [(s.id, s.user) for s in log.sessions()] == [("usual", "ann"), ("other", "bob")]
    assert "conversation" not in str(provider.headers[0]).lower()
    with pytest.raises(openai.PermissionDeniedError, match="another user"):
        create(model="test", messages=[user("C")], extra_headers={"X-Conversation-Id": "other"})


def test_other_calls_pass_unrecorded_and_bad_names_are_refused_at_once(log, provider):
    assert [model.id for model in client_of(log, provider).models.list()] == ["test"]
    assert log.verify().events == 0
    with pytest.raises(turnlog.InvalidInput):
        log.http_client(conversation=7)


def test_a_compressed_response_is_read(log, provider):
    body = gzip.compress(whole_chat_completion(says("Hello")))
    provider.will(Raw(body, content_type=JSON, headers={"content-encoding": "gzip"}))
    create = client_of(log, provider).chat.completions.with_raw_response.create
    response = create(model="test", messages=[user("Hi")])
    assert response.parse().choices[0].message.content == "Hello" and response.elapsed
    assert log.find(response.headers["x-conversation-id"]).history()[-1].text == "Hello"


def test_a_stream_that_is_closed_early_is_interrupted(log, provider):
    provider.will(says("So far", HANG))
    create = client_of(log, provider, conversation="c").chat.completions.create
    with create(model="test", messages=[user("Hi")], stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
    reply = log.find("c").history()[-1]
    assert (reply.text, reply.status) == ("So far", "interrupted") and provider.hung_up.wait(10)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_cancelled_call_is_interrupted(log, provider, anyio_backend):
    import anyio

    provider.will(says("So far", HANG))
    body = {"model": "test", "messages": [user("Hi")], "stream": True}
    async with log.async_http_client(conversation="c") as http:
        with anyio.CancelScope() as scope:
            async with http.stream(
                "POST", f"{provider.url}/chat/completions", json=body
            ) as response:
                async for chunk in response.aiter_bytes():
                    if b"So far" in chunk:
                        scope.cancel()
    reply = log.find("c").history()[-1]
    assert (reply.text, reply.status) == ("So far", "interrupted")


def test_a_provider_that_cannot_be_reached_raises_as_it_would_without_us(log, provider):
    provider.close()
    with pytest.raises(httpx2.ConnectError):
        log.http_client(conversation="c").post(f"{provider.url}/responses", json={"input": "Hi"})
    assert [message.status for message in log.find("c").history()] == ["completed", "failed"]


def test_a_placeholder_for_a_key_is_left_in_a_reply(log, provider):
    provider.strict = False
    provider.will("Is there anything else?")
    client = openai.OpenAI(base_url=provider.url, api_key="anything", http_client=log.http_client())
    assert client.responses.create(model="m", input="Hi").output_text == "Is there anything else?"
