"""Conversations to test with, and ways to look at them."""

import sqlite3
from contextlib import closing

from tests import strict

TOPICS = ["weather", "garden", "football", "painting", "railway", "cooking", "harbour", "cinema"]


def small_talk(count, start=0):
    """About 25 tokens a message, user first."""
    return [
        {
            "role": "assistant" if n % 2 else "user",
            "content": f"Line {n} is about the {TOPICS[n // 2 % 8]}, and goes on for a while "
            "so that it takes up some room.",
        }
        for n in range(start, start + count)
    ]


def call(name="look", id="c1", arguments='{"q": 1}', text=None):
    function = {"name": name, "arguments": arguments}
    calls = [{"id": id, "type": "function", "function": function}]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def result(text, id="c1"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def user(text, **more):
    return {"role": "user", "content": text, **more}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def texts(messages):
    return [message.text for message in messages]


def seen(context):
    """All the words of a context or a request."""
    return "\n".join(strict.words(context.messages))


def kinds(chat):
    return [event.type for event in chat.events()]


def of_type(chat, type):
    return [event for event in chat.events() if event.type == type]


def sql(store, statement, *parameters):
    """Behind turnlog's back, on either kind of store."""
    if "://" not in store:
        with closing(sqlite3.connect(store)) as db, db:
            return db.execute(statement, parameters).fetchall()
    import psycopg

    server, _, schema = store.rpartition("schema=")
    with psycopg.connect(server[:-1], options=f"-c search_path={schema}") as db:
        cursor = db.execute(statement.replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []


def rewrite(store, seq, old, new):
    """Change bytes of each stored event with this seq."""
    postgres = "://" in store
    state = "state" if postgres else "CAST(state AS BLOB)"
    rows = sql(
        store, f"SELECT originator_id, {state} FROM events WHERE originator_version = ?", seq
    )
    changed = [(data.replace(old, new), stream) for stream, data in rows if old in data]
    assert changed
    for data, stream in changed:
        where = "originator_id = ? AND originator_version = ?"
        sql(store, f"UPDATE events SET state = ? WHERE {where}", data, stream, seq)
