"""Many turns streamed at once through `turnlog serve`: what is lost, added latency, and memory.

    python -m benchmarks.streams [--streams 200] [--chunks 200] [--rate 20] [--db URL]

All on loopback. A provider in this process holds every request until all have come, so that the
streams do overlap, and then stamps each chunk with its number and the time. The same readers run
against the provider directly and through the server; the difference is what the server adds.
Memory and CPU time come from /proc, so it needs Linux.
"""

import argparse
import asyncio
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import quantiles

import orjson

import turnlog

HOST = "127.0.0.1"
TOKEN = secrets.token_urlsafe()
MOST_SECONDS = 100


class Provider:
    def __init__(self, streams, chunks, rate):
        self._all_here = asyncio.Barrier(streams)
        self._streams, self._chunks, self._gap = streams, chunks, 1 / rate

    async def answer(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
        writer.write(b"connection: close\r\n\r\n")
        place = await self._all_here.wait()
        start = time.monotonic() + self._gap * place / self._streams  # not all on one beat
        for n in range(self._chunks):
            await asyncio.sleep(start + n * self._gap - time.monotonic())
            writer.write(self._event({"content": f"{n}@{time.monotonic():.6f} "}))
        writer.write(self._event({}, "stop") + b"data: [DONE]\n\n")
        writer.close()

    def _event(self, delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return b"data: %b\n\n" % orjson.dumps({"choices": [choice]})


@dataclass
class Received:
    texts: list = field(default_factory=list)
    delays: list = field(default_factory=list)
    first_event_after: float = 0
    status: str = ""

    def is_whole(self, chunks):
        return [int(text.partition("@")[0]) for text in self.texts] == list(range(chunks))


async def read_stream(port, path):
    """HTTP/1.0 by hand, so that the reader's own cost hides as little as it can."""
    received, body, began = Received(), b'{"text": "Count"}', time.monotonic()
    reader, writer = await asyncio.open_connection(HOST, port, limit=2**24)
    head = f"POST {path} HTTP/1.0\r\nHost: {HOST}\r\nAuthorization: Bearer {TOKEN}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    async for line in reader:
        if line.startswith(b"data: {"):
            now, data = time.monotonic(), orjson.loads(line[6:])
            received.first_event_after = received.first_event_after or now - began
            text = data["choices"][0]["delta"].get("content") if "choices" in data else None
            if "status" in data:
                received.status = data["status"]
            elif text := text or data.get("text"):
                received.texts.append(text)
                received.delays.append(now - float(text.partition("@")[2]))
    writer.close()
    return received


async def read_streams(port, paths):
    async with asyncio.timeout(MOST_SECONDS):
        return await asyncio.gather(*(read_stream(port, path) for path in paths))


@contextmanager
def serving(db, provider_port, streams):
    """Yields the server's process id and port."""
    settings = {"TURNLOG_TOKEN": TOKEN, "OPENAI_API_KEY": "none", "NO_PROXY": HOST}
    settings["OPENAI_BASE_URL"] = f"http://{HOST}:{provider_port}/v1"
    command = [sys.executable, "-m", "turnlog", "serve", "--port", "0", "--db", db]
    command += ["--model", "openai:counter", "--max-turns", str(streams)]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE) as server:
        try:
            yield server.pid, int(server.stdout.readline().rpartition(b":")[2].strip(b"/\n"))
        finally:
            server.terminate()


def memory_mb(pid, name):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{name}:")[2].split()[0]) / 1024


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def p50_and_p99_ms(seconds):
    cuts = quantiles(seconds, n=100)
    return 1000 * cuts[49], 1000 * cuts[98]


async def measure(log, db, streams, chunks, rate):
    ids = [log.create().id for _ in range(streams)]
    paths = [f"/api/conversations/{id}/turns" for id in ids]
    answer = Provider(streams, chunks, rate).answer
    async with await asyncio.start_server(answer, HOST, 0, backlog=2_048) as provider:
        provider_port = provider.sockets[0].getsockname()[1]
        direct = await read_streams(provider_port, paths)
        with serving(db, provider_port, streams) as (pid, port):
            await read_stream(port, "/api/markdown")  # returns once the server is up
            idle, cpu = memory_mb(pid, "VmRSS"), cpu_seconds(pid)
            served = await read_streams(port, paths)
            peak, cpu = memory_mb(pid, "VmHWM"), cpu_seconds(pid) - cpu
    whole = sum(
        got.is_whole(chunks)
        and got.status == "completed"
        and "".join(got.texts) == log.find(id).history()[-1].text
        for id, got in zip(ids, served, strict=True)
    )
    print(f"{streams} streams of {chunks} chunks, at {rate:g} a second each")
    print(f"whole, in order and equal to the log: {whole} of {streams}")
    report_latency(direct, served)
    print(f"server: {idle:.0f} MiB idle, {peak:.0f} MiB at its peak, {cpu:.1f} s of CPU")
    return whole == streams


def report_latency(direct, served):
    base, through = (
        p50_and_p99_ms([delay for got in side for delay in got.delays]) for side in (direct, served)
    )
    rows = {
        "a chunk, direct": base,
        "a chunk, through the server": through,
        "added": (through[0] - base[0], through[1] - base[1]),
        "answer_begin, all sent at once": p50_and_p99_ms([got.first_event_after for got in served]),
    }
    for name, (p50, p99) in rows.items():
        print(f"{name:32} p50 {p50:7.2f} ms   p99 {p99:7.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--chunks", type=int, default=200)
    parser.add_argument("--rate", type=float, default=20, help="chunks a second in each stream")
    parser.add_argument("--db", help="an empty store; else a temporary SQLite file")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        db = given.db or f"{folder}/streams.db"
        with turnlog.open(db) as log:
            whole = asyncio.run(measure(log, db, given.streams, given.chunks, given.rate))
    sys.exit(not whole)


if __name__ == "__main__":
    main()
