"""One agent's run of 300 calls in each wire format: direct, through claude-tap and through us.

Each call resends 20 tool schemas and the whole history, which grows to 1 MB. claude-tap records a
call after it has answered it, so its CPU tells more than the time that it adds. Linux only.
"""

import argparse
import asyncio
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests import streams
from tests.provider import calls

TOKEN, CALLS = "a-token-for-the-benchmark", 300
SAID = [f"word{n} " for n in range(40)]
SOURCE = "".join(
    file.read_text("utf-8") for file in sorted(Path(os.__file__).parent.glob("[a-f]*.py"))
)
PROMPT, TASK = SOURCE[20_000:32_000], {"role": "user", "content": "Fix the test."}
TOOLS = [{"name": f"t{n}", "description": SOURCE[900 * n :][:900]} for n in range(20)]
OBJECT = {"type": "object"}


class ChatCompletions:
    path, tap_client, marker = "/v1/chat/completions", "kimi", b'"tool_call_id"'

    def stream(self, reply):
        return streams.chat_completions(reply)

    def body(self, history):
        tools = [{"type": "function", "function": {**tool, "parameters": OBJECT}} for tool in TOOLS]
        return {"messages": [{"role": "system", "content": PROMPT}, *history], "tools": tools}

    def step(self, n, result):
        function = {"name": "t0", "arguments": json.dumps({"n": n})}
        call = {"id": "call_0", "type": "function", "function": function}
        return [
            {"role": "assistant", "content": "".join(SAID), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_0", "content": result},
        ]


class Responses:
    path, tap_client, marker = "/v1/responses", "codex", b'"function_call_output"'

    def stream(self, reply):
        return streams.responses(reply, str, f"resp_{reply.calls[0][1]['n']}")

    def body(self, history):
        tools = [{"type": "function", **tool, "parameters": OBJECT} for tool in TOOLS]
        return {"instructions": PROMPT, "input": history, "tools": tools}

    def step(self, n, result):
        said = [{"type": "output_text", "text": "".join(SAID)}]
        call = {"call_id": "call_0", "name": "t0", "arguments": json.dumps({"n": n})}
        return [
            {"type": "message", "role": "assistant", "content": said},
            {"type": "function_call", **call},
            {"type": "function_call_output", "call_id": "call_0", "output": result},
        ]


class AnthropicMessages:
    path, tap_client, marker = "/v1/messages", "claude", b'"tool_use_id"'

    def stream(self, reply):
        return streams.anthropic_messages(reply, str)

    def body(self, history):
        *earlier, newest = history
        if newest is not TASK:  # the cache mark moves on with each call
            marked = {**newest["content"][0], "cache_control": {"type": "ephemeral"}}
            newest = {**newest, "content": [marked]}
        tools = [{**tool, "input_schema": OBJECT} for tool in TOOLS]
        return {"max_tokens": 999, "system": PROMPT, "messages": [*earlier, newest], "tools": tools}

    def step(self, n, result):
        call = {"type": "tool_use", "id": "toolu_2", "name": "t0", "input": {"n": n}}
        answer = {"type": "tool_result", "tool_use_id": "toolu_2", "content": result}
        return [
            {"role": "assistant", "content": [{"type": "text", "text": "".join(SAID)}, call]},
            {"role": "user", "content": [answer]},
        ]


FORMATS = {kind.__name__: kind() for kind in (ChatCompletions, Responses, AnthropicMessages)}


async def provide(format, port):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n"

    async def answer(reader, writer):
        while request := await reader.readuntil(b"\r\n\r\n"):
            length = request.lower().partition(b"content-length: ")[2].split(b"\r")[0]
            reply = calls(
                ("t0", {"n": (await reader.readexactly(int(length))).count(format.marker)})
            )
            reply.chunks = SAID
            body = b"".join(format.stream(reply))
            writer.write(head % len(body) + body)

    await (await asyncio.start_server(answer, "127.0.0.1", port, limit=2**24)).serve_forever()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def connected(port):
    for _ in range(300):
        try:
            (connection := http.client.HTTPConnection("127.0.0.1", port)).connect()
            return connection
        except OSError:
            time.sleep(0.1)
    raise SystemExit(f"nothing listens on port {port}")


def cpu_ms(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def drive(format, connections):
    """The milliseconds of each call, by contender. They take turns, to share any noise."""
    headers = {"content-type": "application/json", "authorization": f"Bearer {TOKEN}"}
    history, times = [TASK], {name: [] for name in connections}
    for n in range(CALLS):
        body = json.dumps({"model": "m", "stream": True, **format.body(history)}).encode()
        for name, connection in connections.items():
            began = time.perf_counter()
            connection.request("POST", format.path, body, headers)
            assert b"word39" in connection.getresponse().read(), name
            times[name].append(1e3 * (time.perf_counter() - began))
            time.sleep(0.02)
        history += format.step(n, SOURCE[40_000 + 2_500 * n :][:2_500])
    return times


def commands(name, ports, tap):
    provider = f"http://127.0.0.1:{ports['direct']}"
    python = [sys.executable, "-m"]
    yield "direct", [*python, "benchmarks.gateway", "--provide", name, str(ports["direct"])]
    yield "turnlog", [*python, "turnlog", "serve", f"--port={ports['turnlog']}"]
    if tap:
        quiet = ["--tap-no-launch", "--tap-no-live", "--tap-no-open", "--tap-host=127.0.0.1"]
        where = [f"--tap-port={ports['claude-tap']}", f"--tap-target={provider}"]
        yield "claude-tap", [tap, f"--tap-client={FORMATS[name].tap_client}", *quiet, *where]


def measure(name, tap, folder):
    ports = {contender: free_port() for contender in ("direct", "claude-tap", "turnlog")}
    provider = f"http://127.0.0.1:{ports['direct']}"
    settings = {"OPENAI_BASE_URL": f"{provider}/v1", "ANTHROPIC_BASE_URL": provider}
    settings |= {"TURNLOG_TOKEN": TOKEN, "PYTHONPATH": str(Path(__file__).parent.parent)}
    running = {}
    try:
        for contender, command in commands(name, ports, tap):
            (home := Path(folder, contender)).mkdir()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            environment = {**settings, "HOME": str(home)}
            running[contender] = subprocess.Popen(command, env=environment, cwd=home, **quiet)
        connections = {contender: connected(ports[contender]) for contender in running}
        time.sleep(1)
        idle = {contender: cpu_ms(process) for contender, process in running.items()}
        times = drive(FORMATS[name], connections)
        cpu = {
            contender: cpu_ms(process) - idle[contender] for contender, process in running.items()
        }
    finally:
        for process in running.values():
            process.send_signal(signal.SIGINT)
            process.wait(60)
    check_recorded(Path(folder, "turnlog", "turnlog.db"))
    for contender in list(running)[1:]:
        added = [
            ours - direct for ours, direct in zip(times[contender], times["direct"], strict=True)
        ]
        files = (file for file in Path(folder, contender).rglob("*") if file.is_file())
        disk = sum(file.stat().st_size for file in files) / 1e6
        yield contender, cpu[contender] / CALLS, median(added[5:25]), median(added[-20:]), disk


def check_recorded(store):
    import turnlog

    with turnlog.open(store) as log:
        (session,) = log.sessions()
        assert session.messages == 2 * CALLS and log.find(session.id).audit(CALLS).verified


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claude-tap", metavar="PROGRAM", help="in an environment of its own")
    parser.add_argument("--provide", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.provide:
        asyncio.run(provide(FORMATS[options.provide[0]], int(options.provide[1])))
    print(
        "| Format | Recorder | CPU a call, ms | Added at 70 kB, ms | Added at 1 MB, ms | Disk, MB |"
    )
    print("|---|---|--:|--:|--:|--:|")
    for name in FORMATS:
        with tempfile.TemporaryDirectory(dir=".", prefix=".turnlog-bench-") as folder:
            for contender, *figures in measure(name, options.claude_tap, Path(folder).resolve()):
                print(f"| {name} | {contender} |", " | ".join(f"{n:.1f}" for n in figures), "|")


if __name__ == "__main__":
    main()
