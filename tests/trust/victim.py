"""A process that works until it is killed, and prints each write once it is acknowledged.

python -m tests.trust.victim STORE JOB
"""

import itertools
import os
import sys

import turnlog
from tests.talk import small_talk
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.engine.request.ports import Completion, Model

BATCH = 7
JOBS = ("setup", "appends", "compactions", "streams", "views", "purges")


class Quick(ChatFormat, Model):
    async def send(self, body, emit, silence=None):
        for word in ("A ", "short ", "reply."):
            await emit("text", word)
        return Completion([turnlog.TextPart(text="A short reply.")])


def work(store, job, out):
    def say(*words):
        os.write(out, f"{' '.join(map(str, words))}\n".encode())

    if job == "setup":
        say("ready")
    log = turnlog.open(store, policy=turnlog.Policy(max_tokens=500), model=Quick("test", "quick"))
    chat = log.conversation(f"{job}-{os.getpid()}")
    for n in itertools.count():
        if job == "streams":
            last = chat.ask(f"Question {n} about the garden")
        else:
            last = chat.extend([m | {"metadata": {"batch": n}} for m in small_talk(BATCH)])[-1]
        say(chat.id, last.seq)
        if job == "compactions":
            chat.prepare("And the garden?")
        elif job == "views":
            log.rebuild() if n % 5 == 4 else log.catch_up()
        elif job == "purges":
            log.purge(chat.id, message=chat.prepare("Secret").event.question)
        if n == 0 and job != "setup":
            say("ready")


if __name__ == "__main__":
    work(*sys.argv[1:], sys.stdout.fileno())
