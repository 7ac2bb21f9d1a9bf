"""One of the simulation's processes. It keeps its log and conversations open between commands."""

import io
from contextlib import suppress

import turnlog

log, chats = None, {}


def start(store, url):
    global log
    model = turnlog.find_model("openai:x", base_url=url)
    pay = turnlog.Tool(lambda card: "Paid", "pay")
    policy = turnlog.Policy(max_tokens=900)
    log = turnlog.open(store, model=model, tools=[pay], policy=policy, summarize_ahead_after=None)


def act(id, user, action, text):
    """Any of these may find its conversation purged, deleted or restored away."""
    try:
        chat = chats[id] = chats.get(id) or log.conversation(id, user=user)
        if action == "fork":
            chat.fork(id=text).prepare("In the fork")
        elif action == "retract":
            chat.retract(chat.add("user", text).seq)
        elif action == "fill":
            chat.extend([{"role": "user", "content": f"Filler {n} " * 9} for n in range(30)])
        elif action == "delete":
            chat.add("user", text)
            chat.delete()
        else:
            getattr(chat, action)(text)
    except (turnlog.ConversationClosed, turnlog.NotFound):
        chats.pop(id, None)


def call(method, *arguments, **options):
    with suppress(turnlog.NotFound):
        return getattr(log, method)(*arguments, **options)
    return None


def everything_shown():
    """Every export, listing, history and audit, after a new turn in each conversation."""
    out = io.BytesIO()
    for format in ("openai", "markdown", "events"):
        log.export(out, format=format)
    shown = [out.getvalue(), log.sessions(), log.search("card", None, all=True)]
    for session in log.sessions():
        chat = log.find(session.id)
        chat.ask("What was my card?")
        shown += [chat.history(), *(chat.audit(request.n).body for request in chat.requests())]
    return repr(shown)
