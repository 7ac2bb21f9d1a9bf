"""`turnlog serve`, and an app that mounts it, as real processes that are stopped and killed."""

import signal
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

import turnlog
from tests.provider import HANG, refuses, says
from tests.server.serving import ENDINGS, TOKEN, eventually, until
from turnlog.adapters.cli.serve import run_server

HOST_APP = """
import os, fastapi, turnlog, uvicorn
from turnlog.adapters.server import create_app
from turnlog.adapters.server.listening import address_of, listen

def stock(item: str) -> int:
    "How many are left."
    return 3

log = turnlog.open(
    os.environ["TURNLOG_DB"],
    model="openai:test",
    tools=[stock],
    moderator=turnlog.WordListModerator(["banned"]),
    policy=turnlog.Policy(expire_after_minutes=60),
)
host = fastapi.FastAPI()
host.mount("/chat", create_app(log, token=os.environ["TURNLOG_TOKEN"]))
listener = listen("127.0.0.1", 0)
print(f"{address_of(listener)}/chat/", flush=True)
uvicorn.Server(uvicorn.Config(host, log_level="warning")).run([listener])
"""


def test_serve_prints_a_link_with_a_new_token_and_keeps_a_turns_text_when_stopped(
    spawn, connect, provider, log
):
    server = spawn(TURNLOG_TOKEN="")
    assert server.url.startswith("http://127.0.0.1:")
    browser = connect(server.url, None)
    assert browser.get("/conversations").status_code == 401
    browser.get(server.link)
    provider.will(says("Half a reply", HANG))
    with browser.turn(browser.create(id="a"), "Hello") as events:
        until(events, "answer_chunk")
        status, printed = server.end(signal.SIGINT)
        assert [event.name for event in events] == ["interrupted"]
    assert (status, printed) == (0, f"Serving on {server.link}\n")
    reply = log.find("a").history()[-1]
    assert (reply.status, reply.text) == ("interrupted", "Half a reply")


def test_a_mounted_app_runs_its_hosts_steps_and_upkeep_and_closes_its_turns(
    spawn, connect, provider, log, monkeypatch
):
    with monkeypatch.context() as long_ago:
        long_ago.setattr("turnlog.engine.decide.reference.now", lambda: 1)
        log.conversation("old").add("user", "Hello")
    server = spawn("-c", HOST_APP)
    browser = connect(server.url, None)
    page = browser.get(f"{server.link}?token={TOKEN}", follow_redirects=True)
    assert (str(page.url), page.status_code) == (server.link, 200)
    eventually(lambda: browser.ok("GET", "/conversations/old")["ended"])
    browser.create(id="a/b")
    assert browser.ask("/conversations/a%2Fb", "A banned word")[-1].name == "rejected"
    provider.will(says("Half of quite a long reply ", HANG))
    with browser.turn("/conversations/a%2Fb", "Hello") as events:
        shown = until(events, "answer_chunk")[-1].data["text"]
    server.end(signal.SIGTERM)
    reply = log.find("a/b").history()[-1]
    assert (reply.status, reply.text) == ("interrupted", shown)
    assert provider.requests[0]["tools"][0]["function"]["name"] == "stock"


def test_a_short_token_is_refused_beyond_loopback(log, monkeypatch):
    monkeypatch.setenv("TURNLOG_TOKEN", "short")
    monkeypatch.setattr("turnlog.adapters.server.listening.listen", None)  # so it never binds
    with pytest.raises(turnlog.InvalidInput, match="16 characters"):
        run_server(log, host="0.0.0.0")


def test_no_token_key_or_password_reaches_the_output_a_response_or_the_log(
    spawn, connect, provider, postgres_url
):
    address = httpx2.URL(postgres_url)
    password = address.password or "the-database-password"  # a trusting server ignores it
    url = str(address.copy_with(username=address.username, password=password))
    server = spawn(TURNLOG_DB=url)
    operator = connect(server.url)
    provider.will(refuses(401, "Incorrect API key provided: sk-the-providers-key"))
    chat = operator.create(id="a")
    seen = str(operator.ask(chat, "Hello"))
    for path in (f"{chat}/events", f"{chat}/requests/1/raw", "/me", f"{server.url}/?token={TOKEN}"):
        seen += operator.get(path).text
    seen += connect(server.url, f"{TOKEN}-mistyped").get("/me").text
    status, printed = server.end(signal.SIGTERM)
    assert status == 0 and "Incorrect API key" in seen
    for secret in (TOKEN, "sk-the-providers-key", f":{password}@"):
        assert secret not in seen + printed


def test_two_servers_carry_a_load_while_one_is_killed_and_nothing_acknowledged_is_lost(
    spawn, connect, provider, postgres_url, opened
):
    log = opened(postgres_url)
    doomed, survivor = spawn(TURNLOG_DB=postgres_url), spawn(TURNLOG_DB=postgres_url)
    clients = [connect(doomed.url), connect(survivor.url)]
    acknowledged, midway = defaultdict(list), threading.Semaphore(0)

    def ask(client, id, text):
        """Returns whether the turn was seen to its end."""
        with (
            suppress(httpx2.TransportError),
            client.turn(f"/conversations/{id}", text, Idempotency_Key=text) as events,
        ):
            for event in events:
                if event.name == "answer_begin" or event.name in ENDINGS:
                    acknowledged[id].append(event.data.get("question", event.data))
            return True
        return False

    def converse(id):
        log.create(id)
        for n in range(10):
            if not ask(clients[n % 2], id, f"Question {n}"):
                assert ask(clients[1], id, f"Question {n}")
            if n == 2:
                midway.release()

    provider.will(says("Half a reply", HANG))
    with clients[0].turn(clients[0].create(id="cut"), "Hello") as events:
        begun = until(events, "answer_chunk")[0]
    eventually(lambda: clients[1].texts("/conversations/cut")[-1])
    with ThreadPoolExecutor(8) as pool:
        conversing = pool.map(converse, "abcdefgh")
        assert all(midway.acquire(timeout=30) for _ in range(4))
        doomed.end(signal.SIGKILL)
        with clients[1].follow("/conversations/cut", begun.data["turn"]) as events:
            ending = list(events)[-1]
        list(conversing)

    assert (ending.name, ending.data["text"]) == ("error", "Half a reply")
    for id in "abcdefgh":
        history = clients[1].ok("GET", f"/conversations/{id}/messages")
        assert all(message in history for message in acknowledged[id])
        assert [m["text"] for m in history[::2]] == [f"Question {n}" for n in range(10)]
        assert [m["role"] for m in history] == ["user", "assistant"] * 10
    assert log.verify().ok
