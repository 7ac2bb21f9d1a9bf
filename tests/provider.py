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
from tests import streams, strict


@dataclass
class Says:
    """A streamed reply. A chunk that is a `threading.Event` is waited for; `HANG` never comes.

    `beside` has more fields for the end of a Responses or Anthropic reply.
    """

    chunks: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    reasoning: str = ""
    finish: str | None = "stop"
    usage: tuple | None = None
    thinks_between_calls: bool = False
    beside: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Bytes as they are. With `step`, so many at a time. `body` may be an endless iterator."""

    body: object
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)
    step: int | None = None


JSON = "application/json"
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
    prompt = body.get("system") or body.get("instructions") or body.get("messages", [""])[0]
    return "running summary" in json.dumps(prompt)


class Provider(ThreadingHTTPServer):
    """`script` is for replies and `summaries` for the summariser. When one is empty, `answer`
    gives the reply. An item of either may be a function of the request. What `rule` returns for a
    request, if anything, comes before them all."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.received, self.headers, self.refused = [], [], []
        self.script, self.summaries = deque(), deque()
        self.paths = []
        self.strict = True
        self.rule = lambda body: None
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
        self.server.paths.append(self.path)
        self._raw(Raw(b'{"object":"list","data":[{"id":"test"}]}', 200, "application/json"))

    def do_POST(self):
        provider, data = self.server, self.rfile.read(int(self.headers["content-length"]))
        provider.received.append(data)
        provider.headers.append(self.headers)
        provider.paths.append(self.path)
        body, route = json.loads(data), self.path.partition("?")[0].rpartition("/")[2]
        if provider.strict and "model" in body and route in strict.RULES:
            try:
                strict.RULES[route](body, provider.signatures)
            except AssertionError as refusal:
                provider.refused.append(str(refusal))
                return self._raw(refuses(400, str(refusal)))
        if reply := provider.rule(body):
            pass
        elif is_summary(body):
            default = says(f"Summary {len(provider.received)}.")
            reply = provider.summaries.popleft() if provider.summaries else default
        else:
            reply = provider.script.popleft() if provider.script else provider.answer
        reply = reply(body) if callable(reply) else reply
        return self._raw(self._written(reply, route, body) if isinstance(reply, Says) else reply)

    def _written(self, reply, route, body):
        def sign(*bound_to):
            signature = f"signature-{len(self.server.signatures)}"
            self.server.signatures[signature] = bound_to
            return signature

        def sign_for_anthropic(thought, before):
            return sign(thought, strict.prefix(body), strict.shapes(before))

        if route == "messages":
            stream = streams.anthropic_messages(reply, sign_for_anthropic)
        elif route == "responses":
            stream = streams.responses(reply, sign, f"resp_{len(self.server.received)}")
        elif body.get("stream"):
            stream = streams.chat_completions(reply)
        else:
            return Raw(streams.whole_chat_completion(reply), content_type="application/json")
        return Raw(stream) if body.get("stream") else Raw(streams.whole(stream), 200, JSON)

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
