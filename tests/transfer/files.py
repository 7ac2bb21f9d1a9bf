"""Small files of each format, and ways to look at what they became."""

import io
import json
from pathlib import Path

START = 1_700_000_000


def write(value, name="file.json"):
    Path(name).write_text(json.dumps(value, indent=1), "utf-8")
    return name


def write_lines(values, name="file.jsonl"):
    Path(name).write_text("".join(json.dumps(value) + "\n" for value in values), "utf-8")
    return name


def talk(*texts):
    return [
        {"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)
    ]


def chatgpt(edges, current, id="c1", title="Trip", start=START):
    """`edges` are "parent>child". A node's text is its id, and a user's starts with q."""
    mapping = {"root": {"id": "root", "message": None, "parent": None}}
    for n, edge in enumerate(edges.split()):
        parent, child = edge.split(">")
        message = {
            "author": {"role": "user" if child.startswith("q") else "assistant"},
            "content": {"content_type": "text", "parts": [child]},
            "create_time": start + n,
        }
        mapping[child] = {"id": child, "parent": parent, "message": message}
    about = {"id": id, "title": title, "create_time": start}
    return {**about, "current_node": current, "mapping": mapping}


def only(log):
    (session,) = log.sessions()
    return log.find(session.id)


def texts(chat):
    return [message.text for message in chat.history()]


def said(chat):
    return [(message.role, message.text) for message in chat.history()]


def everything(log):
    """Each conversation's texts, in the order in which they were last written."""
    return [texts(log.find(session.id)) for session in reversed(log.sessions())]


def exported(log, id=None, format="openai"):
    out = io.BytesIO()
    log.export(out, id, format=format)
    return out.getvalue()


def saved(log, id=None, format="openai"):
    Path("export.jsonl").write_bytes(exported(log, id, format))
    return "export.jsonl"
