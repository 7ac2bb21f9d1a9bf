"""A scripted reply as each wire format streams it, or sends it whole."""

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
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "test"}
    message |= {"content": [], "usage": usage | {"output_tokens": 0}}
    yield _named("message_start", message=message)
    written = []

    def block(whole, empty, deltas):
        index = len(written)
        written.append(whole)
        yield _named("content_block_start", index=index, content_block=whole | empty)
        for delta in deltas:
            is_ours = isinstance(delta, dict)
            yield _named("content_block_delta", index=index, delta=delta) if is_ours else delta
        yield _named("content_block_stop", index=index)

    def think(thought):
        signature = sign(thought, list(written))
        deltas = [
            {"type": "thinking_delta", "thinking": thought},
            {"type": "signature_delta", "signature": signature},
        ]
        whole = {"type": "thinking", "thinking": thought, "signature": signature}
        return block(whole, {"thinking": "", "signature": ""}, deltas)

    if reply.reasoning:
        yield from think(reply.reasoning)
    if reply.chunks:
        deltas = [{"type": "text_delta", "text": t} if type(t) is str else t for t in reply.chunks]
        yield from block({"type": "text", "text": _said(reply)}, {"text": ""}, deltas)
    for n, call in enumerate(_calls(reply)):
        if n and reply.thinks_between_calls:
            yield from think(f"Now for call {n}.")
        name, given = reply.calls[n]
        whole = {"type": "tool_use", "id": f"toolu_{n + 2}", "name": name, "input": given}
        delta = {"type": "input_json_delta", "partial_json": call["function"]["arguments"]}
        yield from block(whole, {"input": {}}, [delta])
    if reply.finish:
        delta = {"stop_reason": _ANTHROPIC_REASONS.get(reply.finish, "refusal")}
        yield _named("message_delta", delta=delta, usage={"output_tokens": output}, **reply.beside)
        yield _named("message_stop")
        message |= delta | reply.beside
    return message | {"content": written, "usage": usage | {"output_tokens": output}}


def responses(reply, encrypt, id):
    output = []

    def item(whole, empty, events=()):
        """`events` are pairs of a type and its fields, or things to stream as they are."""
        index, whole = len(output), {"id": f"{id}_{len(output)}", **whole}
        output.append(whole)
        yield _named("response.output_item.added", output_index=index, item=whole | empty)
        place = {"output_index": index, "item_id": whole["id"], "content_index": 0}
        for event in events:
            is_ours = isinstance(event, tuple)
            yield _named(f"response.{event[0]}", **place, **event[1]) if is_ours else event
        yield _named("response.output_item.done", output_index=index, item=whole)

    def think(thought):
        summary = [{"type": "summary_text", "text": thought}]
        whole = {"type": "reasoning", "summary": summary, "encrypted_content": encrypt(thought)}
        delta = ("reasoning_summary_text.delta", {"delta": thought, "summary_index": 0})
        return item(whole, {"summary": []}, [delta])

    response = {"id": id, "object": "response", "created_at": 1, "model": "test", "output": []}
    yield _named("response.created", response=response | {"status": "in_progress"})
    if reply.reasoning:
        yield from think(reply.reasoning)
    if reply.chunks:
        part = {"type": "output_text", "text": _said(reply), "annotations": []}
        events = [("content_part.added", {"part": part | {"text": ""}})]
        events += [
            ("output_text.delta", {"delta": t, "logprobs": []}) if type(t) is str else t
            for t in reply.chunks
        ]
        phase = "commentary" if reply.calls else "final_answer"
        message = {"type": "message", "role": "assistant", "status": "completed", "phase": phase}
        yield from item(message | {"content": [part]}, {"content": []}, events)
    for n, call in enumerate(_calls(reply)):
        if n and reply.thinks_between_calls:
            yield from think(f"Now for call {n}.")
        whole = {"type": "function_call", "call_id": call["id"], **call["function"]}
        delta = ("function_call_arguments.delta", {"delta": whole["arguments"]})
        yield from item(whole, {"arguments": ""}, [delta])
    if reply.finish:
        response |= {"output": output, "usage": _responses_usage(reply), **reply.beside}
        response["status"] = "completed" if reply.finish in ("stop", "tool_calls") else "incomplete"
        if response["status"] == "incomplete":
            reason = "max_output_tokens" if reply.finish == "length" else "content_filter"
            response["incomplete_details"] = {"reason": reason}
        yield _named(f"response.{response['status']}", response=response)
    return response


def whole(stream):
    """The body that one of the two streams above adds up to."""
    while True:
        try:
            next(stream)
        except StopIteration as end:
            return json.dumps(end.value).encode()


def _said(reply):
    return "".join(text for text in reply.chunks if isinstance(text, str))


def _responses_usage(reply):
    sent, written, cached = _counts(reply)
    usage = {"input_tokens": sent, "output_tokens": written, "total_tokens": sent + written}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    usage["input_tokens_details"] = None if cached is None else {"cached_tokens": cached}
    return usage if reply.usage else None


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
