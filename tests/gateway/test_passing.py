"""What crosses the gateway, and what is recorded when a call ends badly."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.gateway.gateway import KEY, assistant, system, user
from tests.provider import HANG, RESET, Raw, calls, refuses, says
from turnlog import events
from turnlog.adapters.gateway.answer import response_bytes


def recorded_response(gateway):
    *_, response = gateway.chat.events(of=[events.ResponseRecorded])
    return response.status, response_bytes(response)


def stored_bytes(tmp_path):
    return b"".join(file.read_bytes() for file in tmp_path.glob("chat.db*"))


def test_unknown_fields_and_odd_messages_reach_the_provider(gateway, provider):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Rules", "cache": "1h"}]},
        system('More "rules"\n'),
        user([{"type": "text", "text": "Look\u2028\x00"}, image, {"type": "new", "x": "y"}]),
        assistant(None, tool_calls=[{"id": "", "function": {"name": "f", "arguments": "{}"}}]),
        {"role": "function", "name": "f", "content": ""},
        {"role": "critic", "content": 'Too\nlong "here"'},
        user("中文", name="ann", key="k", time=3, **{"a.b": {"c.d": "e"}}),
    ]
    fields = {"seed": 2**70, "top_k": 1.5, "stop": None, "vendor": {"long": "x" * 300}}
    gateway.ask([*gateway.ask(messages, **fields), user("On")], **fields)

    assert provider.requests[0] == {"model": "test", "messages": messages, **fields}
    assert [gateway.chat.audit(n).body for n in (1, 2)] == provider.received
    assert len(list(gateway.chat.events(of=[events.MessageAdded]))) == 8


def test_half_an_emoji_is_replaced_and_a_missing_model_is_the_servers(gateway, provider):
    gateway.http.post("/chat/completions", content=json.dumps({"messages": [user("a\ud83d")]}))
    assert provider.requests == [{"messages": [user("a\ufffd")], "model": "test"}]


@pytest.mark.parametrize("step", [1, 1_000])
def test_a_stream_passes_and_is_recorded_byte_for_byte(gateway, provider, step):
    stream = (
        ': ping\r\n\r\ndata: {"choices":[{"delta":{"content":"é中"}}],"new":1}\r\n\r\n'
        'data:{"choices":[{"delta":{},"finish_reason":"length"}]}\n\ndata: [DONE]\n\n'
    ).encode()
    provider.will(Raw(stream, step=step))
    assert gateway.post([user("Hi")], stream=True).content == stream
    assert recorded_response(gateway) == (200, stream)
    reply = gateway.chat.history()[-1]
    assert (reply.text, reply.status, reply.reason) == ("é中", "completed", "length")


def test_an_error_passes_with_its_status_body_and_headers(gateway, provider):
    refusal = refuses(429, "Slow down", retry_after="7", x_request_id="r1", set_cookie="a=b")
    provider.will(refusal)
    response = gateway.post([user("Hi")], stream=True)

    assert (response.status_code, response.content) == (429, refusal.body)
    assert recorded_response(gateway) == (429, refusal.body)
    assert (response.headers["retry-after"], response.headers["x-request-id"]) == ("7", "r1")
    assert "set-cookie" not in response.headers
    assert gateway.chat.history()[-1].status == "failed"


def test_the_token_stays_here_and_the_key_stays_there(gateway, provider, tmp_path):
    echo = f'data: {{"choices":[{{"delta":{{"content":"{KEY}"}}}}]}}\n\n'.encode()
    provider.will(refuses(401, f"Bad key {KEY}", x_request_id=KEY), Raw(echo, step=3))
    for _ in range(2):
        request = gateway.request([user("Hi")], token="my-token", stream=True)
        request.headers.update({"cookie": "my-token", "api-key": "my-token", "x-title": "App"})
        response = gateway.http.send(request)
        assert "***" in response.text and KEY not in f"{response.text}{response.headers}"
        sent = provider.headers[-1]
        assert (sent["authorization"], sent["x-title"]) == (f"Bearer {KEY}", "App")
        assert "my-token" not in str(sent)
    assert KEY.encode() not in stored_bytes(tmp_path)


def test_a_client_that_leaves_a_stream_leaves_an_interrupted_reply(gateway, provider):
    provider.will(says("So far", HANG))
    response = gateway.http.send(gateway.request([user("Hi")], "c", stream=True), stream=True)
    next(line for line in response.iter_lines() if "So far" in line)
    response.close()

    assert gateway.served.acquire(timeout=10) and provider.hung_up.wait(10)
    reply = gateway.log.find("c").history()[-1]
    assert (reply.text, reply.status) == ("So far", "interrupted")
    gateway.ask([user("Hi"), assistant("So"), user("Go on")], "c")
    assert gateway.texts() == ["Hi", "So far", "Go on", "Reply 2."]


def test_a_client_that_stops_waiting_ends_the_providers_call(gateway, provider):
    provider.will(Raw([HANG], content_type="application/json"))
    request = gateway.request([user("Hi")], "c")
    request.extensions["timeout"] = httpx2.Timeout(0.2).as_dict()
    with pytest.raises(httpx2.TimeoutException):
        gateway.http.send(request)
    assert gateway.served.acquire(timeout=10)
    assert gateway.log.find("c").history()[-1].status == "interrupted"


@pytest.mark.parametrize(
    "reply",
    [
        says("Half", RESET),
        says("Half", finish=None),
        says("Half", b'data: {"error":{"message":"overloaded"}}\n\n'),
    ],
    ids=["reset", "no finish", "error event"],
)
def test_a_stream_that_breaks_is_failed_and_keeps_its_text(gateway, provider, reply):
    provider.will(reply)
    assert "Half" in gateway.post([user("Hi")], stream=True).text
    recorded = gateway.chat.history()[-1]
    assert (recorded.text, recorded.status) == ("Half", "failed")


def test_a_provider_that_does_not_answer_is_a_502(gateway, provider):
    provider.will(RESET)
    response = gateway.post([user("Hi")])
    assert (response.status_code, response.json()["error"]["code"]) == (502, "provider_unreachable")
    assert gateway.chat.history()[-1].status == "failed"


def test_a_reply_is_recorded_before_the_client_sees_its_finish(gateway, provider):
    response = gateway.http.send(gateway.request([user("Hi")], "c", stream=True), stream=True)
    for line in response.iter_lines():
        if '"stop"' in line:
            assert gateway.texts("c") == ["Hi", "Reply 1."]
    assert line == ""


def test_a_conversation_deleted_during_a_call_stays_deleted(gateway, provider):
    go_on = threading.Event()
    provider.will(says("Late", go_on))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(gateway.post, [user("Hi")], "c", stream=True)
        assert provider.hanging.wait(10)
        gateway.log.find("c").delete()
        go_on.set()
        assert "[DONE]" in call.result().text
    assert gateway.log.sessions() == []


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b'{"messages":[]}', b'{"messages":[1]}', b'{"messages":[{}],"n":NaN}']
)
def test_a_body_without_messages_is_refused_unrecorded(gateway, provider, body):
    response = gateway.http.post("/chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_request")
    assert provider.received == [] and gateway.log.verify().events == 0


@pytest.mark.parametrize("name", [None, "anthropic:test"])
def test_without_a_compatible_model_the_error_says_what_to_set(serve, provider, name):
    gateway = serve(model=name and provider.model(name))
    for response in (gateway.post([user("Hi")]), gateway.http.get("/models")):
        assert response.status_code == 501
        assert "TURNLOG_MODEL" in response.json()["error"]["message"]


def test_purging_a_message_leaves_none_of_its_text(gateway, provider, tmp_path):
    note = {"type": "url_citation", "url_citation": {"title": "canaryD"}}
    cited = {"choices": [{"message": assistant(" canaryE ", annotations=[note])}]}
    provider.will(
        calls(("find", '{"who":"canaryB","n":1}')),
        Raw(json.dumps(cited).encode(), content_type="application/json"),
        refuses(400, "Cannot read canaryA"),
    )
    history = gateway.ask([user([{"type": "text", "text": "canaryA", "hint": "canaryF"}])], "c")
    history[1]["tool_calls"][0]["function"]["arguments"] = '{"who": "canaryB", "n": 1}'
    history.append({"role": "tool", "tool_call_id": "call_0", "content": "canaryC"})
    history = gateway.ask(history)
    history[-1]["content"] = "canaryE"
    gateway.post([*history, user("Kept")])
    gateway.ask([*history, user("Kept")])

    messages = gateway.chat.history()
    assert gateway.chat.audit().body == provider.received[-1] and len(messages) == 6
    for message, canaries in zip(messages, ["AF", "B", "C", "DE"], strict=False):
        gateway.log.purge("c", message=message.seq)
        assert not any(f"canary{letter}".encode() in stored_bytes(tmp_path) for letter in canaries)
    assert b"Kept" in gateway.chat.audit().body and gateway.log.verify().ok
