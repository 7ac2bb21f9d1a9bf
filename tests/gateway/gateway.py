"""The gateway on a loopback port, and a small client for them."""

import asyncio
import socket
import threading

import httpx2
import uvicorn
from starlette.requests import Request

from turnlog import events
from turnlog.adapters.gateway.served import ServedGateway
from turnlog.adapters.server.guard import bearer_token
from turnlog.engine.log.store import scan

KEY = "provider-secret-key-0123"


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def system(content):
    return {"role": "system", "content": content}


def the_conversation(log, provider):
    """There is one, nothing in it was recorded twice, and its audit is what was received."""
    (session,) = log.sessions()
    chat = log.find(session.id)
    assert [chat.audit(request.n).body for request in chat.requests()] == provider.received
    assert not list(chat.events(of=[events.MessagesWithdrawn]))
    assert log.verify().ok
    return chat


def fates(chat, n=None):
    return [found.fate for found in chat.audit(n).account()]


def stored_size(log):
    return sum(len(row.data) for row in scan(log._wiring.store))


def _user_of(request):
    """The token `user:NAME` is that user's, and any other the operator's."""
    return bearer_token(request).partition("user:")[2] or None


class Gateway:
    """`served` is released each time that a call has been dealt with to its end."""

    def __init__(self, log, use_policy):
        self.log, self.served, self.id = log, threading.Semaphore(0), None
        self._gateway = ServedGateway(log, use_policy)
        listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.bind(("127.0.0.1", 0))
        listener.listen(64)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        self.http = httpx2.Client(base_url=self.url, timeout=30, verify=False)
        config = uvicorn.Config(
            self._serve, interface="asgi3", lifespan="off", log_level="error", ws="none"
        )
        self._server = uvicorn.Server(config)
        serving = self._server.serve([listener])
        threading.Thread(target=asyncio.run, args=(serving,), daemon=True).start()

    async def _serve(self, scope, receive, send):
        request = Request(scope, receive)
        response = await self._gateway.answer(request, scope["path"], _user_of(request))
        await response(scope, receive, send)
        self.served.release()

    def request(self, messages, id=None, token="operator", headers=(), **fields):
        headers = {"authorization": f"Bearer {token}", **dict(headers)}
        headers |= {"x-conversation-id": id} if id else {}
        body = {"model": "test", "messages": messages, **fields}
        return self.http.build_request("POST", "/chat/completions", json=body, headers=headers)

    def post(self, messages, id=None, **options):
        response = self.http.send(self.request(messages, id, **options))
        self.id = response.headers.get("x-conversation-id")
        return response

    def ask(self, messages, id=None, **options):
        """The messages, with the reply after them."""
        response = self.post(messages, id, **options)
        assert response.status_code == 200, response.text
        return [*messages, response.json()["choices"][0]["message"]]

    @property
    def chat(self):
        """The conversation of the last call."""
        return self.log.find(self.id)

    def texts(self, id=None):
        return [message.text for message in self.log.find(id or self.id).history()]

    def close(self):
        self.http.close()
        self._server.should_exit = self._server.force_exit = True
