"""What a turn adds to a bare HTTP client: before the first token, and for each chunk.

The provider is on loopback, in another process, and answers at once.
"""

import json
import multiprocessing
import tempfile
from statistics import median
from time import perf_counter

import anyio
import httpx2

import turnlog
from benchmarks.peers.workload import message
from tests.provider import Provider, says

CHUNKS, ROUNDS = 500, 100


def serve(address):
    provider = Provider()
    provider.strict, provider.answer = False, lambda _: says(*["word "] * CHUNKS)
    address.send(provider.url)
    address.recv()


async def bare(client, url, messages):
    body = {"model": "test", "messages": messages, "stream": True}
    async with client.sse(f"{url}/chat/completions", method="POST", json=body) as events:
        async for event in events:
            if event.data != "[DONE]" and json.loads(event.data)["choices"][0]["delta"].get(
                "content"
            ):
                yield


async def through_turnlog(chat, **options):
    async with chat.send(message(0)["content"], **options) as turn:
        async for update in turn:
            if update.type == "text":
                yield


async def timed(chunks):
    began = perf_counter()
    times = [perf_counter() async for _ in chunks]
    return (
        1e3 * (times[0] - began),
        1e6 * (times[-1] - times[0]) / CHUNKS,
        1e3 * (perf_counter() - began),
    )


async def measure(url, folder):
    policy = turnlog.Policy(max_tokens=6_000, strategy="sliding", recall=False)
    model = turnlog.find_model("openai:test", base_url=url)
    moderator = turnlog.WordListModerator([f"phrase {n}" for n in range(100)])
    async with (
        turnlog.open(f"{folder}/log.db", policy=policy, model=model) as log,
        httpx2.AsyncClient() as client,
    ):
        chat = log.conversation()
        chat.extend(map(message, range(1_000)))
        clients = {
            "Bare httpx2": lambda: bare(client, url, chat.context("Hi").messages),
            "turnlog": lambda: through_turnlog(chat),
            "turnlog, with a list of 100 phrases": lambda: through_turnlog(
                chat, moderator=moderator
            ),
        }
        rounds = [[await timed(start()) for start in clients.values()] for _ in range(ROUNDS)]
    print("| Client | First token, ms | Each chunk, µs | Whole reply, ms |\n|---|--:|--:|--:|")
    for name, samples in zip(clients, zip(*rounds, strict=True), strict=True):
        print(
            f"| {name} |", " | ".join(f"{median(s):.1f}" for s in zip(*samples, strict=True)), "|"
        )


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        anyio.run(measure, ours.recv(), scratch)
