"""A scripted reply as each wire format streams it."""

import json

_ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "test"}
_ANTHROPIC_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def chat_completions(reply):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return _event({**_ENVELOPE, "object": "chat.completion.chunk", "choices": [choice]})

    yield chunk({"role": "assistant"})
    if reply.reasoning:
        yield chunk({"reasoning_content": reply.reasoning})
    for text in reply.chunks:
        yield chunk({"content": text}) if isinstance(text, str) else text
    for n, call in enumerate(_calls(reply)):
        yield chunk({"tool_calls": [{"index": n, **call}]})
    if reply.finish:
        yield chunk({}, reply.finish)
        if reply.usage:
            yield _event({**_ENVELOPE, "choices": [], "usage": _usage(reply)})
        yield b"data: [DONE]\n\n"


def whole_chat_completion(reply):
    message = {"role": "assistant", "content": "".join(reply.chunks) or None}
    message |= {"tool_calls": _calls(reply)} if reply.calls else {}
    choice = {"index": 0, "message": message, "finish_reason": reply.finish}
    body = {**_ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": _usage(reply)}
    return json.dumps(body).encode()


def anthropic_messages(reply, sign):
    """`sign` gives a thought's signature, from the blocks of the reply that come before it."""
    sent, output, cached = _counts(reply)
    usage = {"input_tokens": sent - (cached or 0), "cache_read_input_tokens": cached}
    yield _named("message_start", message={"content": [], "usage": usage})
    written = []

    def start(block):
        written.append(block)
        return _named("content_block_start", index=len(written) - 1, content_block=block)

    def think(thought):
        signature = sign(thought, [block for block in written if block.get("text") != ""])
        return start({"type": "thinking", "thinking": thought, "signature": signature})

    if reply.reasoning:
        yield think(reply.reasoning)
    yield start(said := {"type": "text", "text": ""})
    for text in reply.chunks:
        if isinstance(text, str):
            said["text"] += text
            delta = {"type": "text_delta", "text": text}
            yield _named("content_block_delta", index=len(written) - 1, delta=delta)
        else:
            yield text
    for n, (name, given) in enumerate(reply.calls):
        if n and reply.thinks_between_calls:
            yield think(f"Now for call {n}.")
        block = {"type": "tool_use", "id": f"toolu_{n + 2}", "name": name, "input": given}
        yield start(block | {"input": {}} if isinstance(given, str) else block)
        if isinstance(given, str):
            delta = {"type": "input_json_delta", "partial_json": given}
            yield _named("content_block_delta", index=len(written) - 1, delta=delta)
    if reply.finish:
        delta = {"stop_reason": _ANTHROPIC_REASONS.get(reply.finish, "refusal")}
        yield _named("message_delta", delta=delta, usage={"output_tokens": output})
        yield _named("message_stop")


def responses(reply, encrypt):
    output = []

    def done(item):
        output.append({"id": f"item_{len(output)}", **item})
        return _named("response.output_item.done", item=output[-1])

    def think(thought):
        yield _named("response.reasoning_summary_text.delta", delta=thought)
        summary = [{"type": "summary_text", "text": thought}]
        yield done({"type": "reasoning", "summary": summary, "encrypted_content": encrypt(thought)})

    yield _named("response.created", response={"status": "in_progress", "output": []})
    if reply.reasoning:
        yield from think(reply.reasoning)
    for text in reply.chunks:
        yield _named("response.output_text.delta", delta=text) if isinstance(text, str) else text
    if said := "".join(text for text in reply.chunks if isinstance(text, str)):
        content = [{"type": "output_text", "text": said, "annotations": []}]
        phase = "commentary" if reply.calls else "final_answer"
        yield done({"type": "message", "role": "assistant", "content": content, "phase": phase})
    for n, call in enumerate(_calls(reply)):
        if n and reply.thinks_between_calls:
            yield from think(f"Now for call {n}.")
        yield done({"type": "function_call", "call_id": call["id"], **call["function"]})
    if reply.finish:
        sent, written, cached = _counts(reply)
        usage = {"input_tokens": sent, "output_tokens": written}
        usage["input_tokens_details"] = {"cached_tokens": cached}
        response = {"object": "response", "output": output, "usage": usage if reply.usage else None}
        if reply.finish in ("stop", "tool_calls"):
            yield _named("response.completed", response=response)
        else:
            reason = "max_output_tokens" if reply.finish == "length" else "content_filter"
            response["incomplete_details"] = {"reason": reason}
            yield _named("response.incomplete", response=response)


def _event(value):
    return b"data: %b\n\n" % json.dumps(value).encode()


def _named(kind, **fields):
    return b"event: %b\n" % kind.encode() + _event({"type": kind, **fields})


def _calls(reply):
    """Ids repeat from one reply to the next, as some providers' do."""
    return [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": given if isinstance(given, str) else json.dumps(given),
            },
        }
        for n, (name, given) in enumerate(reply.calls)
    ]


def _counts(reply):
    return (*(reply.usage or (0, 0)), None)[:3]


def _usage(reply):
    sent, output, cached = _counts(reply)
    counts = {"prompt_tokens": sent, "completion_tokens": output, "total_tokens": sent + output}
    return (
        counts if cached is None else {**counts, "prompt_tokens_details": {"cached_tokens": cached}}
    )
