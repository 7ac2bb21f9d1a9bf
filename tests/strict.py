"""What real providers and open chat templates refuse, as assertions."""

import json
import re


def words(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from words(item)


def _is_marked(message):
    return all("cache_control" in part for part in message["content"])


def _call(function):
    """As vLLM and Kimi do, which parse the arguments of earlier calls."""
    assert re.fullmatch(r"[\w-]{1,64}", function["name"], re.ASCII), "bad function name"
    try:
        assert isinstance(json.loads(function["arguments"]), dict), "arguments must be an object"
    except ValueError:
        raise AssertionError("arguments must be JSON") from None


def _file(file):
    assert ("file_data" in file) == ("filename" in file), "file_data and filename go together"
    assert file.get("file_data", "data:").startswith("data:"), "file_data must be a data URL"


def chat(messages, is_request=True):
    roles = [message["role"] for message in messages]
    assert "system" not in roles[1:], "a system message must come first"
    turns = messages[1:] if roles[:1] == ["system"] else messages
    assert not turns or turns[0]["role"] == "user", "the first turn must be the user's"
    waiting, seen, last = [], set(), None
    for message in turns:
        role = message["role"]
        if role == "tool":
            assert message["tool_call_id"] in waiting, "a tool message must answer a call"
            assert isinstance(message["content"], str) or _is_marked(message), (
                "a result must be text"
            )
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting, "each call must be answered before the next turn"
            assert role != last, "turns must alternate"
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            assert message["content"] or waiting, "a message must not be empty"
            for call in message.get("tool_calls", ()):
                _call(call["function"])
            for id in waiting:
                assert 0 < len(id) <= 40 and id not in seen, "call ids must be short and unique"
                seen.add(id)
        last = role
    assert not waiting, "each call must be answered"
    assert not is_request or last in ("user", "tool"), "a request must not end on the assistant"


def openai(body, _=None):
    chat(body["messages"])
    model = body.get("model", "")
    assert body.get("stream") or "stream_options" not in body, "stream_options needs stream"
    assert body.get("tools") or "tool_choice" not in body, "tool_choice needs tools"
    assert not (model.startswith("gpt-5") and "max_tokens" in body), "use max_completion_tokens"
    assert not (model.startswith("gpt-6") and body.get("tools")), "tools need /v1/responses"
    for message in body["messages"]:
        for part in message["content"] if isinstance(message["content"], list) else ():
            _file(part.get("file", {}))
        if (
            model.startswith(("deepseek", "kimi"))
            and body.get("tools")
            and message["role"] == "assistant"
        ):
            assert "reasoning_content" in message, "reasoning_content must be passed back"
        elif model.startswith("gpt"):
            known = {"role", "content", "name", "tool_calls", "tool_call_id"}
            assert set(message) <= known, "unknown field in a message"


def prefix(body, messages=None):
    """What a thinking block is bound to."""

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items() if key != "cache_control"}
        if isinstance(value, list):
            return [plain(v) for v in value if not (isinstance(v, dict) and "signature" in v)]
        return value

    return plain([body.get("system"), body.get("tools"), body["messages"][:messages]])


def shapes(blocks):
    """What of a reply's earlier blocks a thought is bound to."""
    return [(block["type"], block.get("text"), block.get("name")) for block in blocks]


def anthropic(body, signatures):
    assert body.get("max_tokens"), "max_tokens is required"
    assert list(words(body)).count("ephemeral") <= 4, "at most four cache marks"
    assert all("input_schema" in tool for tool in body.get("tools", ())), "input_schema is required"
    assert body["messages"][-1]["role"] == "user", "a request must end on the user"
    waiting, seen = [], set()
    for n, message in enumerate(body["messages"]):
        content = message["content"]
        assert message["role"] == ("assistant" if n % 2 else "user"), "turns must alternate"
        assert content, "content must not be empty"
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        assert results == waiting, "each tool_use needs its result in the very next message"
        assert all(b["type"] == "tool_result" for b in content[: len(results)]), "results go first"
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for k, block in enumerate(content):
            if block["type"] == "text":
                assert block["text"].strip(), "text must not be empty"
            elif block["type"] == "tool_use":
                assert re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "bad tool_use id"
                assert block["id"] not in seen, "tool_use ids must be unique"
                assert isinstance(block["input"], dict), "input must be an object"
                seen.add(block["id"])
            elif block["type"] == "thinking":
                bound = (block["thinking"], prefix(body, n), shapes(content[:k]))
                assert signatures.get(block["signature"]) == bound, "invalid thinking signature"


def responses(body, signatures):
    assert body.get("store") is False, "this organisation stores nothing"
    assert body.get("max_output_tokens", 16) >= 16, "max_output_tokens is too low"
    assert not (body["model"].startswith("gpt-4") and "include" in body), "no encrypted content"
    waiting, items = [], body["input"]
    for n, item in enumerate(items):
        assert "id" not in item or item["type"] == "reasoning", "items are not stored"
        if item["type"] == "reasoning":
            assert item.get("encrypted_content") in signatures, "invalid encrypted content"
            following = items[n + 1 : n + 2]
            assert following and following[0].get("role") != "user", "reasoning needs its item"
        elif item["type"] == "function_call":
            _call(item)
            waiting.append(item["call_id"])
        elif item["type"] == "function_call_output":
            assert item["call_id"] in waiting, "an output must answer a call"
            waiting.remove(item["call_id"])
        else:
            assert item["content"] and not (waiting and item["role"] == "user"), "no output"
            for part in item["content"] if isinstance(item["content"], list) else ():
                _file(part)
    assert not waiting, "each call must be answered"


RULES = {"completions": openai, "messages": anthropic, "responses": responses}
