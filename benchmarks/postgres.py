"""Turns a second on PostgreSQL, and the commits a second that its append lock allows.

python -m benchmarks.postgres postgresql://…
"""

import asyncio
import multiprocessing
import sys
import uuid
from contextlib import contextmanager
from time import perf_counter

import psycopg

import turnlog
from benchmarks.peers.workload import message

SECONDS = 4


@contextmanager
def own_schema(server):
    schema = f"bench_{uuid.uuid4().hex}"
    try:
        yield f"{server}{'&' if '?' in server else '?'}schema={schema}"
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


async def talk(url, conversations, together):
    policy = turnlog.Policy(max_tokens=6_000, strategy="sliding", recall=False)
    question, reply = (message(n)["content"] for n in (0, 1))

    async def turns(chat):
        count = 0
        while perf_counter() < deadline:
            await chat.aprepare(question)
            await chat.aadd("assistant", reply)
            count += 1
        return count

    with turnlog.open(url, policy=policy) as log:
        chats = [log.conversation() for _ in range(conversations)]
        for chat in chats:
            chat.extend(map(message, range(100)))
        together.wait()
        deadline = perf_counter() + SECONDS
        return sum(await asyncio.gather(*map(turns, chats)))


def server(*arguments):
    return asyncio.run(talk(*arguments))


def main(database):
    print("| Processes | Conversations in each | Turns/s |\n|--:|--:|--:|")
    for processes, conversations in ((1, 1), (2, 1), (4, 1), (8, 1), (1, 64), (2, 64)):
        with (
            own_schema(database) as url,
            multiprocessing.Manager() as shared,
            multiprocessing.Pool(processes) as pool,
        ):
            turns = pool.starmap(
                server, [(url, conversations, shared.Barrier(processes))] * processes, 1
            )
        print(f"| {processes} | {conversations} | {sum(turns) / SECONDS:,.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
