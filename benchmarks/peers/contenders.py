"""Each contender, driven as a careful user of it would. Every SQLite file is on WAL, or on the
library's own choice of journal, with `synchronous=FULL`."""

import sqlite3
from collections import deque
from contextlib import closing
from functools import cache
from hashlib import sha256
from typing import Annotated, TypedDict

import orjson

from benchmarks.peers.workload import BUDGET, FETCHED, within_budget


class Contender:
    """One conversation in a store under `folder`. `longest` is what it can load in good time."""

    imports = ""
    packages = ()
    longest = 1_000_000

    def __init__(self, folder, real=False):
        self.folder, self.file, self.real = folder, folder / "store.db", real

    async def load(self, messages):
        await self.append(messages)

    async def turn(self, question, reply):
        await self.append([question])
        context = await self.context()
        await self.append([reply])
        return context


class Turnlog(Contender):
    """Like for like: a sliding window, no recall, and the request recorded as well.

    On real text: the default policy, with summaries and recall.
    """

    imports = "import turnlog; turnlog.open(FILE).close()"
    packages = ("turnlog",)

    async def open(self):
        import turnlog

        sliding = turnlog.Policy(max_tokens=BUDGET, strategy="sliding", recall=False)
        # The peers' yardstick, so that all send the same window.
        alike = {"policy": sliding, "count_tokens": lambda text: len(text) // 4}
        self.log = turnlog.open(self.file, **({} if self.real else alike))
        self.chat = self.log.conversation("c")

    async def close(self):
        self.log.close()

    async def append(self, messages):
        self.chat.extend(messages)

    async def context(self):
        return self.chat.context().messages

    async def turn(self, question, reply):
        context = self.chat.prepare(question["content"]).messages
        self.chat.add("assistant", reply["content"])
        return context

    async def read_all(self):
        return [{"role": message.role, "content": message.text} for message in self.chat.messages()]

    async def another(self, name, messages):
        chat = await self.log.aconversation(name)
        await chat.aextend(messages)

        async def turn(question, reply):
            context = (await chat.aprepare(question["content"])).messages
            await chat.aadd("assistant", reply["content"])
            return context

        return turn

    async def add_session(self, name, message):
        await self.log.conversation(name).aadd(**message)

    async def latest(self, count):
        return [session.id for session in self.log.sessions(count)]


class Floor(Contender):
    """The least that a turn can be: two commits on bare sqlite3, and a body with its digest, joined
    from a window that is kept in memory. It has no chain, recipe or validation."""

    imports = "import sqlite3, orjson"

    async def open(self):
        is_new, self.db = not self.file.exists(), sqlite3.connect(self.file)
        self.db.execute("PRAGMA synchronous = FULL")
        self.db.execute("PRAGMA wal_autocheckpoint = 256")  # a sync costs less in a reused WAL
        if is_new:
            self.db.executescript(
                "PRAGMA journal_mode = WAL; CREATE TABLE messages (chat TEXT, body BLOB);"
                "CREATE INDEX by_chat ON messages (chat)"
            )
        self._window, self._tokens = deque(), 0
        self._keep(self._newest(FETCHED))

    async def close(self):
        self.db.close()

    async def append(self, messages):
        self._keep(messages[-FETCHED:])
        self._commit([("c", orjson.dumps(message)) for message in messages])

    async def turn(self, question, reply):
        self._keep([question])
        body = self._body()
        self._commit([("c", self._window[-1][0]), ("requests", sha256(body).digest())])
        context = orjson.loads(body)
        await self.append([reply])
        return context

    async def context(self):
        return orjson.loads(self._body())

    async def read_all(self):
        return self._newest(-1)

    def _commit(self, rows):
        with self.db:
            self.db.executemany("INSERT INTO messages VALUES (?, ?)", rows)

    def _newest(self, limit):
        sql = "SELECT body FROM messages WHERE chat = 'c' ORDER BY rowid DESC LIMIT ?"
        return [orjson.loads(body) for (body,) in self.db.execute(sql, [limit])][::-1]

    def _keep(self, messages):
        for message in messages:
            tokens = len(message["content"]) // 4
            self._window.append((orjson.dumps(message), tokens))
            self._tokens += tokens
        while self._tokens > BUDGET:
            self._tokens -= self._window.popleft()[1]

    def _body(self):
        return b"[%b]" % b",".join([data for data, _ in self._window])


class Agents(Contender):
    imports = "from agents import SQLiteSession"
    packages = ("openai-agents",)

    async def open(self, name="c"):
        from agents import SQLiteSession

        self.session, self.others = SQLiteSession(name, self.file), []

    async def close(self):
        for each in (self, *self.others):
            each.session.close()

    async def append(self, messages):
        await self.session.add_items(messages)

    async def context(self):
        return within_budget(await self.session.get_items(limit=FETCHED))

    async def read_all(self):
        return await self.session.get_items()

    async def another(self, name, messages):
        self.others.append(other := Agents(self.folder))
        await other.open(name)
        await other.append(messages)
        return other.turn


def _concatenated(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


@cache
def _graph_state():
    from langgraph.channels import DeltaChannel

    class State(TypedDict):
        said: Annotated[list, DeltaChannel(_concatenated)]

    return State


class LangGraph(Contender):
    """Its quickest form: a delta channel of plain pairs, and one save a turn, after the reply."""

    imports = "import langgraph.graph, langgraph.checkpoint.sqlite"
    packages = ("langgraph", "langgraph-checkpoint-sqlite")
    longest = 100_000

    async def open(self):
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.graph import START, StateGraph

        def model(state):
            self.seen = within_budget(self._messages(state["said"][-FETCHED:]))
            return self._update([self.reply])

        self.db = sqlite3.connect(self.file, check_same_thread=False)
        graph = StateGraph(_graph_state()).add_node("model", model).add_edge(START, "model")
        self.graph = graph.compile(checkpointer=SqliteSaver(self.db))
        self.thread = {"configurable": {"thread_id": "c"}}

    async def close(self):
        self.db.close()

    def _update(self, messages):
        return {"said": [{"by": m["role"], "text": m["content"]} for m in messages]}

    def _messages(self, said):
        return [{"role": item["by"], "content": item["text"]} for item in said]

    async def append(self, messages):
        self.graph.update_state(self.thread, self._update(messages), as_node="model")

    async def turn(self, question, reply):
        self.reply = reply
        self.graph.invoke(self._update([question]), self.thread, durability="exit")
        return self.seen

    async def context(self):
        said = self.graph.get_state(self.thread).values["said"]
        return within_budget(self._messages(said[-FETCHED:]))

    async def read_all(self):
        return self._messages(self.graph.get_state(self.thread).values["said"])


class LlamaIndex(Contender):
    imports = "from llama_index.core.memory import Memory"
    packages = ("llama-index-core",)
    longest = 100_000

    async def open(self):
        from llama_index.core.memory import Memory
        from sqlalchemy.ext.asyncio import create_async_engine

        if not self.file.exists():
            with closing(sqlite3.connect(self.file)) as db:
                db.execute("PRAGMA journal_mode = WAL")
        self.engine = create_async_engine(f"sqlite+aiosqlite:///{self.file}")
        self.memory = Memory.from_defaults(
            "c",
            async_engine=self.engine,
            token_limit=BUDGET,
            token_flush_size=BUDGET // 10,
            chat_history_token_ratio=1.0,
            tokenizer_fn=lambda text: range(len(text) // 4),  # spares it a real tokenizer
        )

    async def close(self):
        await self.engine.dispose()

    def _theirs(self, messages):
        from llama_index.core.llms import ChatMessage

        return [ChatMessage(**message) for message in messages]

    def _ours(self, messages):
        return [{"role": message.role.value, "content": message.content} for message in messages]

    async def append(self, messages):
        await self.memory.aput_messages(self._theirs(messages))

    async def load(self, messages):
        """Straight into the archive, since flushing a long queue takes quadratic time."""
        from llama_index.core.storage.chat_store.base_db import MessageStatus

        store = self.memory.sql_store
        if earlier := await store.count_messages("c", MessageStatus.ACTIVE):
            await store.archive_oldest_messages("c", earlier)
        old = messages[:-FETCHED]
        for n in range(0, len(old), 1_000):
            await store.add_messages("c", self._theirs(old[n : n + 1_000]), MessageStatus.ARCHIVED)
        await self.append(messages[-FETCHED:])
        async with self.engine.begin() as connection:  # or each turn scans the archive
            await connection.exec_driver_sql(
                "CREATE INDEX IF NOT EXISTS live ON llama_index_memory (key, status, timestamp)"
            )

    async def context(self):
        return self._ours(await self.memory.aget())

    async def read_all(self):
        return self._ours(await self.memory.aget_all())


class Adk(Contender):
    """It reads the session once a turn, as its own runner does."""

    imports = "import google.adk.sessions.sqlite_session_service"
    packages = ("google-adk",)
    longest = 100_000

    async def open(self):
        from google.adk.sessions.sqlite_session_service import SqliteSessionService

        is_new, self.owner = not self.file.exists(), {"app_name": "app", "user_id": "user"}
        self.service = SqliteSessionService(str(self.file))
        if is_new:
            self.session = await self.service.create_session(**self.owner, session_id="c")

    async def close(self):
        await self.service.close()

    async def _fetch(self, newest):
        from google.adk.sessions.base_session_service import GetSessionConfig

        config = GetSessionConfig(num_recent_events=newest)
        self.session = await self.service.get_session(**self.owner, session_id="c", config=config)
        return [{"role": e.author, "content": e.content.parts[0].text} for e in self.session.events]

    async def append(self, messages):
        from google.adk.events import Event
        from google.genai.types import Content, Part

        def event(role, content):
            side = "user" if role == "user" else "model"
            return Event(author=role, content=Content(role=side, parts=[Part(text=content)]))

        await self.service.append_events(self.session, [event(**message) for message in messages])

    async def turn(self, question, reply):
        earlier = await self._fetch(FETCHED)
        await self.append([question])
        await self.append([reply])
        return within_budget([*earlier, question])

    async def context(self):
        return within_budget(await self._fetch(FETCHED))

    async def read_all(self):
        return await self._fetch(None)

    async def add_session(self, name, message):
        await self.service.create_session(**self.owner, session_id=name)

    async def latest(self, count):
        listed = await self.service.list_sessions(**self.owner)  # it has no limit
        return [session.id for session in listed.sessions[::-1][:count]]


class OpenHands(Contender):
    """Only loaded and read back. It needs an environment of its own."""

    imports = "from openhands.sdk.conversation import EventLog"
    packages = ("openhands-sdk",)

    async def open(self):
        from openhands.sdk.conversation import EventLog
        from openhands.sdk.io import LocalFileStore

        self.events = EventLog(LocalFileStore(str(self.folder)))

    async def close(self):
        del self.events

    async def append(self, messages):
        from openhands.sdk import Message, MessageEvent, TextContent

        for message in messages:
            said = Message(role=message["role"], content=[TextContent(text=message["content"])])
            source = "user" if said.role == "user" else "agent"
            self.events.append(MessageEvent(source=source, llm_message=said))

    async def read_all(self):
        said = (event.llm_message for event in self.events)
        return [{"role": message.role, "content": message.content[0].text} for message in said]


CONTENDERS = {
    "turnlog": Turnlog,
    "sqlite3": Floor,
    "openai-agents": Agents,
    "langgraph": LangGraph,
    "llamaindex": LlamaIndex,
    "adk": Adk,
    "openhands": OpenHands,
}
