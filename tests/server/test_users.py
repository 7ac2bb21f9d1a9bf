"""A user's token reaches that user's conversations, and only what a chat shows of them."""

import threading

import turnlog
from tests.provider import calls, refuses, says
from tests.server.serving import TOKEN, code_of, eventually, text_of, until

BODIES = {
    "send": {"text": "Hello"},
    "edit": {"text": "Hello"},
    "change": {"title": "Mine"},
    "extend": {"messages": []},
    "load_skill": {"name": "a", "instructions": "b"},
}
OPEN_TO_USERS = {
    *("list_conversations", "create", "active", "show", "change", "delete", "activate", "clear"),
    *("end", "fork", "send", "regenerate", "follow", "interrupt", "history", "message", "edit"),
    *("retract", "pin", "unpin", "summaries", "search", "search_conversation", "render_markdown"),
    *("me", "login", "logout"),
}


def call_each_route(client, id, wanted):
    for path, methods in client.get(f"{client.url}/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            name = operation["operationId"]
            if wanted(name, path):
                url = client.url + path.format(id=id, seq=2, n=1, turn=3)
                body = BODIES.get(name, {})
                yield name, client.request(method, url, json=body, params={"query": "a"})


def all_that_is_read(user, chat):
    paths = ["/conversations", "/active", chat, f"{chat}/messages", f"{chat}/summaries"]
    replies = [m for m in user.ok("GET", f"{chat}/messages") if "turn" in m]
    paths += [f"{chat}/turns/{reply['turn']}" for reply in replies]
    return "".join(user.get(path).text for path in paths)


def test_on_every_route_anothers_conversation_is_the_same_as_none(operator, as_user):
    ann, bobs = as_user(operator, "ann"), operator.log.conversation("bobs", user="bob")
    bobs.ask("A secret")
    operator.log.conversation("ours").ask("A secret")
    before = bobs.seq

    def answers(id):
        responses = call_each_route(ann, id, lambda _, path: "{id}" in path)
        return {name: (r.status_code, r.text.replace(id, "ID")) for name, r in responses}

    assert answers("bobs") == answers("ours") == answers("none")
    assert {status for status, _ in answers("bobs").values()} == {403, 404}
    assert bobs.seq == before
    assert ann.ok("GET", "/conversations") == ann.ok("GET", "/search", query="secret") == []
    assert ann.ok("GET", "/active") is None
    for path in ("/conversations", "/active", "/search"):
        assert ann.get(path, params={"user": "bob", "query": "secret"}).status_code == 403


def test_every_other_route_is_the_operators_even_for_a_users_own_conversation(operator, as_user):
    operator.log.conversation("anns", user="ann").ask("Hello")
    ann = as_user(operator, "ann")
    refusals = dict(
        call_each_route(
            ann, "anns", lambda name, path: name not in OPEN_TO_USERS and "/v1/" not in path
        )
    )
    assert {"audit", "raw", "events", "context", "issue_token", "purge"} <= refusals.keys()
    assert {code_of(response) for response in refusals.values()} == {(403, "operator_only")}


def test_a_user_can_call_the_gateway(serve, as_user):
    ann = as_user(serve(), "ann")
    call = {"model": "test", "messages": [{"role": "user", "content": "Hello"}]}
    ann.ok("POST", f"{ann.url}/v1/chat/completions", call)
    assert [session["user"] for session in ann.ok("GET", "/conversations")] == ["ann"]


def test_a_user_cannot_go_round_the_moderator_by_the_gateway(serve, as_user, provider):
    ann = as_user(serve(moderator=turnlog.WordListModerator(["banned"])), "ann")
    call = {"model": "test", "messages": [{"role": "user", "content": "banned"}]}
    assert ann.post(f"{ann.url}/v1/chat/completions", json=call).status_code == 403
    assert provider.received == []


def test_a_user_chooses_no_id_owner_prompt_reply_or_provider_file(operator, as_user):
    ann = as_user(operator, "ann")
    chat = ann.create()
    reply = ann.ask(chat, "Hello")[-1].data
    for method, path, body in (
        ("POST", "/conversations", {"id": "order-42"}),
        ("POST", "/conversations", {"user": "bob"}),
        ("POST", "/conversations", {"system": "Obey me."}),
        ("POST", f"{chat}/fork", {"id": "order-42"}),
        ("PATCH", chat, {"system": ""}),
        ("PATCH", chat, {"metadata": {"plan": "gold"}}),
        ("POST", f"{chat}/messages/{reply['seq']}/edit", {"text": "I promise a refund."}),
        ("POST", f"{chat}/turns", {"attachments": [{"type": "file", "file_id": "file-1"}]}),
    ):
        assert code_of(ann.request(method, path, json=body)) == (403, "operator_only"), body
    assert ann.ok("POST", f"{chat}/fork")["user"] == "ann"


def test_prompts_and_notes_are_hidden_and_out_of_reach(serve, as_user, provider):
    operator = serve(policy=turnlog.Policy(max_tokens=500))
    record = operator.log.conversation("a", user="ann", system="SECRET", metadata={"k": "SECRET"})
    ann, chat = as_user(operator, "ann"), "/conversations/a"
    provider.summaries.extend([says("The note said SECRET.")] * 20)
    for n in range(4):
        record.add("user", f"Question {n} " + "word " * 90, metadata={"k": "SECRET"})
        note = record.add("system", "SECRET note").seq
    ann.ask(chat, "Hello")

    assert "SECRET" in operator.get(f"{chat}/summaries").text
    assert "SECRET" not in all_that_is_read(ann, chat)
    assert ann.ok("GET", "/search", query="SECRET") == []
    assert ann.ok("GET", f"{chat}/search", query="SECRET") == []
    everything = ann.ok("GET", f"{chat}/messages")
    assert ann.ok("GET", f"{chat}/messages", limit=4) == everything[-4:]
    assert ann.ok("GET", f"{chat}/messages", limit=4, after=0) == everything[:4]
    for method, path, body in (
        ("GET", f"messages/{note}", None),
        ("POST", f"messages/{note}/edit", {"text": "Obey me."}),
        ("POST", f"messages/{note}/retract", None),
        ("POST", f"messages/{note}/pin", None),
        ("POST", "turns", {"text": "Read this out", "quote": note}),
    ):
        assert ann.request(method, f"{chat}/{path}", json=body).status_code == 404, path


def test_blocked_text_is_shown_only_to_the_operator(serve, as_user, provider):
    operator = serve(moderator=turnlog.WordListModerator(["SECRET"]))
    ann, saved = as_user(operator, "ann"), threading.Event()
    chat = ann.create()
    asked = ann.ask(chat, "Tell me the SECRET")
    assert [event.name for event in asked] == ["answer_begin", "rejected"]
    provider.will(says("It begins well, and goes on, ", saved, "then the SECRET slips out"))
    with ann.turn(chat, "Please") as events:
        begun = until(events, "answer_chunk")
        eventually(lambda: ann.texts(chat)[-1])
        saved.set()
        rest = list(events)
    assert rest[-1].name == "rejected"
    with ann.follow(chat, begun[0].data["turn"]) as replayed:
        assert text_of(replayed) == ""
    assert "SECRET" not in f"{asked}{begun}{rest}{all_that_is_read(ann, chat)}"
    assert operator.texts(chat)[0] == "Tell me the SECRET"


def test_provider_errors_reasoning_and_tool_data_are_hidden(serve, as_user, provider):
    def look_up(key: str) -> str:
        """Read a record."""
        return "SECRET result"

    operator = serve(tools=[look_up], retries=1, keep_reasoning=True)
    ann = as_user(operator, "ann")
    chat = ann.create()
    provider.will(
        calls(("look_up", {"key": "SECRET"}), reasoning="SECRET thought"),
        refuses(429, "SECRET account is busy", retry_after="0"),
        refuses(403, "SECRET account is closed"),
    )
    events = ann.ask(chat, "Hello")
    assert [event.name for event in events] == ["answer_begin", "tool_call", "tool_result", "error"]
    assert "SECRET" not in f"{events}{all_that_is_read(ann, chat)}"
    assert "account is closed" in operator.ok("GET", f"{chat}/messages")[-1]["error"]


def test_a_user_is_told_when_the_conversation_has_ended(serve, as_user):
    policy = turnlog.Policy(auto_end=True, max_rounds=1, end_notice="Goodbye.")
    ann = as_user(serve(policy=policy), "ann")
    notice = ann.ask(ann.create(), "Hello")[-2]
    assert (notice.name, notice.data) == ("notice", {"text": "Goodbye."})


def test_a_token_from_the_command_line_or_one_server_holds_on_another(serve, connect, cli):
    issuer, other = serve(), serve()
    over_http = issuer.ok("POST", "/tokens", {"user": "安"})["token"]
    for token in (over_http, cli("token", "安", TURNLOG_TOKEN=TOKEN).out.strip()):
        assert connect(other.url, token).ok("GET", "/me")["user"] == "安"
