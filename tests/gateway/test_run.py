"""`turnlog run`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.conftest import needs
from tests.gateway import coding_agent
from tests.gateway.gateway import KEY, fates, the_conversation, user
from tests.provider import calls, refuses
from tests.trust.canary import holds

WAITING = "import os, sys; print(os.environ['OPENAI_BASE_URL'], flush=True); sys.exit(int(input()))"


@pytest.fixture
def waiting(path, provider):
    """A program that prints its gateway's address, and exits with the status that it is sent."""
    command = [sys.executable, "-m", "turnlog", "run", "--", sys.executable, "-c", WAITING]
    settings = {"TURNLOG_DB": path, "OPENAI_BASE_URL": provider.url}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes) as process:
        process.url = process.stdout.readline().strip()
        yield process
        process.kill()


def test_a_program_is_recorded_with_its_own_key_which_is_never_stored(
    cli, kind, provider, log, path
):
    provider.strict = False
    provider.will(calls(("weather", {})), "Sunny.", refuses(401, f"Bad key {KEY}"))
    variable = f"{kind.model.partition(':')[0].upper()}_BASE_URL"
    program = f"""
import sys
from tests.gateway.apps import {kind.__name__} as App
import os
app = App(os.environ["{variable}"], key=sys.argv[1], stream=True)
app.say("Weather?")
print("To its own output")
try:
    app.say("Again")
except Exception:
    sys.exit(3)
"""
    addresses = {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.url[:-3]}
    done = cli(
        "run", "--user", "ann", "--", sys.executable, "-c", program, KEY, status=3, **addresses
    )

    chat = the_conversation(log, provider)
    assert (done.out, chat.user, chat.message_count) == ("To its own output\n", "ann", 6)
    assert f"turnlog audit {chat.id}" in done.err and "3 requests in 1 conversation" in done.err
    assert KEY in str(provider.headers[0]) and not holds(path, KEY)


def test_only_the_program_can_use_its_gateway_and_the_link_opens_the_inspector(waiting, provider):
    body, url = {"model": "test", "messages": [user("Hi")]}, f"{waiting.url}/chat/completions"
    origin, secret = re.match(r"(.*)/to/(.*?)/", url).groups()
    assert httpx2.post(url.replace(secret, "-"), json=body).status_code == 403
    assert httpx2.post(url, json=body, headers={"origin": "https://a.example"}).status_code == 403
    assert httpx2.post(f"{origin}/v1/chat/completions", json=body).status_code == 401
    assert provider.received == [] and httpx2.post(url, json=body).status_code == 200

    link = re.search(r"http\S+", waiting.stderr.readline())[0]
    with httpx2.Client(follow_redirects=True) as browser:
        assert "turnlog" in browser.get(link).text
        assert [found["title"] for found in browser.get(f"{origin}/api/conversations").json()] == [
            "Hi"
        ]


def test_ctrl_c_is_the_programs_to_handle(waiting):
    waiting.send_signal(signal.SIGINT)
    assert "no model call was recorded" in waiting.communicate("7\n", timeout=30)[1]
    assert waiting.returncode == 7


def test_it_ends_by_the_signal_that_ended_the_program(waiting):
    waiting.terminate()
    assert waiting.wait(30) == -signal.SIGTERM


def test_a_program_keeps_its_terminal_and_its_flags(path):
    import pty

    ours, theirs = pty.openpty()
    check = "import os, sys; assert all(map(os.isatty, (0, 1, 2))) and '--db' in sys.argv"
    command = [
        sys.executable,
        "-m",
        "turnlog",
        "--db",
        path,
        "run",
        sys.executable,
        "-c",
        check,
        "--db",
    ]
    assert subprocess.call(command, stdin=theirs, stdout=theirs, stderr=theirs, timeout=60) == 0
    os.close(ours)
    os.close(theirs)


def test_what_cannot_be_run_or_routed_is_said(cli):
    assert "cannot run no-such-program" in cli("run", "--", "no-such-program", status=127).err
    assert "OPENAI_BASE_URL" in cli("run", "--", "true", status=1, OPENAI_BASE_URL="nowhere").err
    Path(".env").write_text("OPENAI_BASE_URL=https://another.example/v1\r\n")
    assert ".env sets OPENAI_BASE_URL" in cli("run", "--", "true", status=1).err


@pytest.mark.parametrize("agent", ["codex", "codex with its own provider", "pi"])
def test_a_real_coding_agent_is_one_conversation_across_two_runs(agent, path, opened):
    name, *custom = agent.split()
    program = Path(needs("TURNLOG_TEST_AGENTS", "the coding agents from npm"), name)
    alone = ["unshare", "--map-root-user", "--net", sys.executable, coding_agent.__file__]
    done = subprocess.run(
        [*alone, program, path, *custom], capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    received = json.loads(done.stdout)

    log = opened()
    (session,) = log.sessions()
    chat = log.find(session.id)
    assert [chat.audit(request.n).body.decode() for request in chat.requests()] == received[
        "bodies"
    ]
    said = [(m.role, m.text) for m in chat.history() if m.role != "system" and m.text[:1] != "<"]
    assert [role for role, _ in said] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]
    assert (session.title, said[3][1], set(fates(chat))) == ("Say hi", "Done.", {"verbatim"})
    assert all(
        coding_agent.KEY in str(sent) and "roject" not in str(sent) for sent in received["headers"]
    )
    assert not holds(path, coding_agent.KEY) and log.verify().ok
