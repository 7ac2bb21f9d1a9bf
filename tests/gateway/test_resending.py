"""The recorder reuses its work on earlier calls. That must never change what it sends or audits."""

import json
import tempfile

import httpx2
from hypothesis import given, settings
from hypothesis import strategies as st

import turnlog
from tests.gateway.gateway import assistant, system, user

TEXTS = st.sampled_from(["Hi", "你好", "1", 'A "quoted" ] word', "long " * 9_000, "Hi there"])
STEPS = st.tuples(
    st.sampled_from(["ask", "ask", "ask", "edit", "drop", "undo", "insert", "prompt", "tool"]),
    TEXTS,
    st.integers(0, 30),
    st.sampled_from([None, None, 1]),
)


def changed(history, kind, text, n):
    at = n % len(history)
    if kind == "edit":
        return [*history[:at], {**history[at], "content": text}, *history[at + 1 :]]
    if kind == "drop":
        return history[at:]
    if kind == "undo":
        return history[: at + 1]
    if kind == "insert":
        return [*history[:at], assistant(text), *history[at:]]
    if kind == "prompt":
        return [system(text), *history[history[0]["role"] == "system" :]]
    if kind == "tool":
        call = {"id": f"c{n}", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": call["id"], "content": text}
        return [*history, assistant(None, tool_calls=[call]), result]
    return history


@settings(max_examples=60)
@given(st.lists(STEPS, min_size=4, max_size=16))
def test_however_a_client_changes_its_history_each_call_is_sent_and_audited_as_given(steps):
    received = []

    def answer(request):
        received.append(request.content)
        choice = {"message": assistant(f"Reply {len(received)}"), "finish_reason": "stop"}
        return httpx2.Response(200, json={"choices": [choice]})

    with tempfile.TemporaryDirectory() as folder, turnlog.open(f"{folder}/chat.db") as log:
        client = log.http_client(conversation="c", transport=httpx2.MockTransport(answer))
        history = [user("Start")]
        for kind, text, n, indent in steps:
            history = [*changed(history, kind, text, n), user(text)]
            body = {"model": "m", "messages": history, "seed": n}
            sent = json.dumps(body, indent=indent)
            response = client.post("http://provider/v1/chat/completions", content=sent)
            assert json.loads(received[-1]) == body
            history = [*history, response.json()["choices"][0]["message"]]

        audits = [log.find("c").audit(n + 1) for n in range(len(steps))]
        assert [audit.body for audit in audits] == received
        assert all(audit.verified for audit in audits)
