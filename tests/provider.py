"""A provider on loopback. It records what it receives, refuses what the real ones refuse, and
answers from a script."""

import json
import select
import socket
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import turnlog
from tests import strict


@dataclass
class Says:
    """A streamed reply. A chunk that is a `threading.Event` is waited for; `HANG` never comes."""

    chunks: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    reasoning: str = ""
    finish: str | None = "stop"
    usage: tuple | None = None


@dataclass
class Raw:
    """Bytes as they are. With `step`, so many at a time. `body` may be an endless iterator."""

    body: object
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)
    step: int | None = None


HANG = threading.Event()
RESET = object()


def says(*chunks, **more):
    return Says(list(chunks), **more)


def calls(*named_arguments, **more):
    return Says(calls=list(named_arguments), finish="tool_calls", **more)


def refuses(status, message, **headers):
    body = json.dumps({"error": {"message": message}}).encode()
    return Raw(
        body, status, "application/json", {k.replace("_", "-"): v for k, v in headers.items()}
    )


def is_summary(body):
    return "running summary" in json.dumps(body.get("system") or body["messages"][0])


class Provider(ThreadingHTTPServer):
    """`script` is for replies and `summaries` for the summariser. When one is empty, `answer`
    gives the reply. An item of either may be a function of the request."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.received, self.headers, self.refused = [], [], []
        self.script, self.summaries = deque(), deque()
        self.strict = True
        self.signatures = {}
        self.hanging, self.hung_up = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, body):
        return says("Reply ", f"{len(self.received)}.")

    def will(self, *replies):
        self.script.extend(says(reply) if isinstance(reply, str) else reply for reply in replies)

    def model(self, name="openai:test", key="test-key"):
        return turnlog.find_model(name, base_url=self.url, api_key=key)

    @property
    def requests(self):
        return [json.loads(body) for body in self.received]

    @property
    def last_text(self):
        """All the words of the last request."""
        return "\n".join(strict.words(self.requests[-1]))

    def handle_error(self, request, client_address):
        pass  # a client that hangs up is what many tests are about

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.headers.append(self.headers)
        self._raw(Raw(b'{"object":"list","data":[{"id":"test"}]}', 200, "application/json"))

    def do_POST(self):
        provider, data = self.server, self.rfile.read(int(self.headers["content-length"]))
        provider.received.append(data)
        provider.headers.append(self.headers)
        body, anthropic = json.loads(data), self.path.endswith("/messages")
        if provider.strict and "messages" in body:
            try:
                strict.anthropic(body, provider.signatures) if anthropic else strict.openai(body)
            except AssertionError as refusal:
                provider.refused.append(str(refusal))
                return self._raw(refuses(400, str(refusal)))
        if "messages" in body and is_summary(body):
            default = says(f"Summary {len(provider.received)}.")
            reply = provider.summaries.popleft() if provider.summaries else default
        else:
            reply = provider.script.popleft() if provider.script else provider.answer
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Says):
            events = self._anthropic(reply, body) if anthropic else self._openai(reply)
            reply = Raw(events) if body.get("stream") else _whole(reply)
        return self._raw(reply)

    def _raw(self, reply):
        if reply is RESET:
            return self._reset()
        self.send_response(reply.status)
        headers = {"content-type": reply.content_type, "transfer-encoding": "chunked"}
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        pieces, step = reply.body, reply.step
        if isinstance(pieces, bytes):
            pieces = (
                [pieces[n : n + step] for n in range(0, len(pieces), step)] if step else [pieces]
            )
        for piece in pieces:
            if piece is RESET or (isinstance(piece, threading.Event) and not self._wait(piece)):
                return self._reset()
            if isinstance(piece, bytes) and piece:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        return self.wfile.write(b"0\r\n\r\n")

    def _reset(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def _wait(self, event):
        self.server.hanging.set()
        for _ in range(6_000):
            if event.wait(0.005):
                return True
            if select.select([self.connection], [], [], 0.005)[0]:
                self.server.hung_up.set()
                break
        return False

    def _openai(self, reply):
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

    def _anthropic(self, reply, body):
        def event(kind, **fields):
            return b"event: %b\n" % kind.encode() + _event({"type": kind, **fields})

        sent, output, cached = (*(reply.usage or (0, 0)), 0)[:3]
        usage = {"input_tokens": sent - cached, "cache_read_input_tokens": cached}
        yield event("message_start", message={"content": [], "usage": usage})
        if reply.reasoning:
            signature = f"signature-{len(self.server.received)}"
            self.server.signatures[signature] = (reply.reasoning, strict.prefix(body))
            block = {"type": "thinking", "thinking": reply.reasoning, "signature": signature}
            yield event("content_block_start", index=0, content_block=block)
        yield event("content_block_start", index=1, content_block={"type": "text", "text": ""})
        for text in reply.chunks:
            delta = {"type": "text_delta", "text": text}
            yield (
                event("content_block_delta", index=1, delta=delta)
                if isinstance(text, str)
                else text
            )
        for n, (name, arguments) in enumerate(reply.calls, 2):
            block = {"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": arguments}
            yield event("content_block_start", index=n, content_block=block)
        if reply.finish:
            reason = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
            delta = {"stop_reason": reason[reply.finish]}
            yield event("message_delta", delta=delta, usage={"output_tokens": output})
            yield event("message_stop")


_ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "test"}


def _event(value):
    return b"data: %b\n\n" % json.dumps(value).encode()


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


def _usage(reply):
    sent, output, cached = (*(reply.usage or (0, 0)), 0)[:3]
    counts = {"prompt_tokens": sent, "completion_tokens": output, "total_tokens": sent + output}
    return {**counts, "prompt_tokens_details": {"cached_tokens": cached}}


def _whole(reply):
    message = {"role": "assistant", "content": "".join(reply.chunks) or None}
    message |= {"tool_calls": _calls(reply)} if reply.calls else {}
    choice = {"index": 0, "message": message, "finish_reason": reply.finish}
    body = {**_ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": _usage(reply)}
    return Raw(json.dumps(body).encode(), content_type="application/json")
