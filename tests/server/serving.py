"""Servers on loopback, in a thread or a process, and a client that reads their events."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from typing import NamedTuple

import httpx2
import uvicorn

from turnlog.adapters.server.listening import address_of, listen

TOKEN = "the-operators-token"
ENDINGS = {"answer_complete", "interrupted", "timeout", "rejected", "error"}


class Event(NamedTuple):
    name: str
    data: dict
    id: str


class Client(httpx2.Client):
    """Paths are relative to the server's `/api`."""

    def __init__(self, url, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(
            base_url=f"{url}/api", headers=headers, timeout=30, verify=False, trust_env=False
        )
        self.url = url

    def ok(self, method, path, body=None, **params):
        response = self.request(method, path, json=body, params=params)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def create(self, **body):
        """A new conversation's path."""
        return f"/conversations/{self.ok('POST', '/conversations', body)['id']}"

    @contextmanager
    def events(self, method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with self.stream(method, path, json=body, headers=headers) as response:
            assert response.status_code == 200, response.read()
            yield _events(response)

    def turn(self, chat, text, **headers):
        return self.events("POST", f"{chat}/turns", {"text": text}, **headers)

    def follow(self, chat, turn, **headers):
        return self.events("GET", f"{chat}/turns/{turn}", **headers)

    def ask(self, chat, text, **headers):
        with self.turn(chat, text, **headers) as events:
            return list(events)

    def texts(self, chat):
        return [message["text"] for message in self.ok("GET", f"{chat}/messages", limit=1000)]


def _events(response):
    fields, unfinished = {}, b""
    for data in response.iter_bytes():
        *lines, unfinished = (unfinished + data).split(b"\n")
        for line in lines:
            name, _, value = line.decode().partition(": ")
            fields[name] = value
            if not line and "event" in fields:
                yield Event(fields.pop("event"), json.loads(fields["data"]), fields["id"])


def until(events, name):
    """The events up to and with the next of this name."""
    taken = []
    for event in events:
        taken.append(event)
        if event.name == name:
            return taken
    raise AssertionError(f"no {name} in {taken}")


def text_of(events):
    return "".join(event.data["text"] for event in events if event.name == "answer_chunk")


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


def eventually(condition):
    """For what a server does in its own time, with no event to wait on."""
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@contextmanager
def in_thread(app):
    """Yields the app's address."""
    with listen("127.0.0.1", 0) as listener:
        config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = address_of(listener)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


class Process:
    """A program that prints its address first, as `turnlog serve` does."""

    def __init__(self, *arguments, **environment):
        self._process = subprocess.Popen(
            [sys.executable, *arguments],
            env={**os.environ, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._first_line = None

    @property
    def link(self):
        self._first_line = self._first_line or self._process.stdout.readline()
        assert "http://" in self._first_line, self._process.stderr.read()
        return self._first_line.split()[-1]

    @property
    def url(self):
        return self.link.rpartition("/")[0]

    def end(self, signal):
        """Its exit status, and all that it printed."""
        self._process.send_signal(signal)
        printed = "".join(self._process.communicate(timeout=30))
        return self._process.returncode, (self._first_line or "") + printed

    def close(self):
        with self._process:
            self._process.kill()
