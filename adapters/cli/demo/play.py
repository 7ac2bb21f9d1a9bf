"""Playing the script. Only the provider is replaced: by the recorded replies."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import anyio
import orjson

import turnlog
from turnlog.adapters.cli.demo import script
from turnlog.adapters.wire.chat_completions.request import ChatFormat
from turnlog.engine.request.ports import Completion, Emit, Model

ID = "demo"
POLICY = turnlog.Policy(
    max_tokens=900, threshold=0.7, preserve_recent_messages=2, summary_max_tokens=70
)


class RecordedModel(ChatFormat, Model):
    def __init__(self) -> None:
        super().__init__("recorded", "support")
        self._replies = iter(enumerate(reply for _, reply in script.EXCHANGES))
        self._summaries = iter(script.SUMMARIES)

    async def send(self, body: bytes, emit: Emit, silence: float | None = None) -> Completion:
        if orjson.loads(body)["messages"][0]["content"] != script.SYSTEM:
            return Completion([turnlog.TextPart(text=next(self._summaries))])
        exchange, reply = next(self._replies)
        for n, word in enumerate(re.findall(r"\s*\S+", reply), 1):
            await emit("text", word)
            if exchange == script.INTERRUPTED and n == script.WORDS_BEFORE_THE_INTERRUPT:
                await anyio.sleep_forever()
        return Completion([turnlog.TextPart(text=reply)])


@contextmanager
def played(keep: str | None, model: str | None) -> Iterator[turnlog.Log]:
    """A new store that holds the conversation: in the file `keep`, or a temporary one."""
    if keep and os.path.lexists(keep):
        raise turnlog.InvalidInput(f"{keep} exists already; the demo needs a new file")
    with (
        TemporaryDirectory() as folder,
        turnlog.open(keep or f"{folder}/demo.db", model=model) as log,
    ):
        anyio.run(_play, log)
        yield log


async def _play(log: turnlog.Log) -> None:
    chat = await log.aconversation(ID, user="customer", system=script.SYSTEM, policy=POLICY)
    model = RecordedModel()
    replies: list[int] = []
    for n, (question, _) in enumerate(script.EXCHANGES):
        quote = replies[script.QUOTED] if n == script.QUOTING else None
        async with chat.send(question, quote=quote, model=model) as turn:
            words = 0
            async for update in turn:
                words += update.type == "text"
                if n == script.INTERRUPTED and words == script.WORDS_BEFORE_THE_INTERRUPT:
                    await chat.ainterrupt()
        replies.append(turn.reply.seq if turn.reply else 0)
