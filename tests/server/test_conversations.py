from urllib.parse import quote

import pytest

import turnlog
from tests.provider import says
from tests.server.serving import code_of


def numbered(count):
    return [{"role": ("user", "assistant")[n % 2], "content": f"m{n}"} for n in range(count)]


def test_a_conversation_is_listed_once_it_has_a_message_and_goes_when_deleted(serve, store):
    operator = serve(store)
    chat = operator.create(id="order-42", user="ann", system="Be brief.")
    assert operator.ok("GET", "/conversations") == []
    operator.ask(chat, "Where is my parcel?")
    detail = operator.ok("PATCH", chat, {"title": "Parcel"})
    assert (detail["messages"], detail["requests"], detail["system"]) == (2, 1, "Be brief.")
    assert 0 < detail["tokens"] < detail["budget"]
    (session,) = operator.ok("GET", "/conversations")
    assert (session["id"], session["title"], session["user"]) == ("order-42", "Parcel", "ann")
    operator.ok("DELETE", chat)
    assert operator.ok("GET", "/conversations") == []
    assert code_of(operator.get(chat)) == (404, "not_found")
    assert operator.ok("GET", f"{chat}/requests/1")["verified"]


def test_the_list_is_paged_and_the_active_conversation_is_remembered(operator):
    for name in "abc":
        operator.log.conversation(name).add("user", name)
    first = operator.ok("GET", "/conversations", limit=2)
    rest = operator.ok("GET", "/conversations", limit=2, before=first[-1]["position"])
    assert [session["id"] for session in first + rest] == ["c", "b", "a"]
    operator.ok("POST", "/conversations/a/activate")
    assert operator.ok("GET", "/active")["id"] == "a"
    assert operator.ok("GET", "/active", user="nobody") is None


@pytest.mark.parametrize("id", ["a/messages", "50%2F", "组 1?#"])
def test_any_id_can_be_reached(operator, id):
    operator.log.conversation(id).add("user", "Hello")
    assert operator.ok("GET", f"/conversations/{quote(id, safe='')}")["id"] == id


def test_history_is_paged_both_ways(operator):
    chat = operator.create()
    added = operator.ok("POST", f"{chat}/messages", {"messages": numbered(7)})

    def page(**params):
        return [message["text"] for message in operator.ok("GET", f"{chat}/messages", **params)]

    assert page(limit=2) == ["m5", "m6"]
    assert page(limit=2, before=added[5]["seq"]) == ["m3", "m4"]
    assert page(limit=2, after=0) == ["m0", "m1"]
    assert page(limit=9, after=added[4]["seq"]) == ["m5", "m6"]


def test_messages_are_edited_regenerated_pinned_retracted_and_forked(operator, provider):
    provider.will("Paris.", "Rome.")
    chat = operator.create()
    question = operator.ask(chat, "Capital of France?")[0].data["question"]["seq"]
    edited = operator.ok("POST", f"{chat}/messages/{question}/edit", {"text": "Of Italy?"})
    reply = operator.ok("POST", f"{chat}/regenerate", {"stream": False})
    assert operator.texts(chat) == ["Of Italy?", "Rome."]
    operator.ok("POST", f"{chat}/messages/{reply['seq']}/pin")
    assert operator.ok("GET", chat)["pins"] == [reply["seq"]]
    operator.ok("POST", f"{chat}/messages/{reply['seq']}/unpin")
    fork = operator.ok("POST", f"{chat}/fork", {"seq": edited["seq"]})
    assert operator.texts(f"/conversations/{fork['id']}") == ["Of Italy?"]
    operator.ok("POST", f"{chat}/messages/{edited['seq']}/retract")
    assert operator.texts(chat) == ["Rome."]


def test_clear_empties_the_context_and_end_refuses_writes(operator):
    chat = operator.create()
    operator.ask(chat, "Remember this")
    operator.ok("POST", f"{chat}/clear")
    operator.ok("POST", f"{chat}/skills", {"name": "terse", "instructions": "Few words."})
    skill, question = operator.ok("POST", f"{chat}/context", {"text": "Next"})["messages"]
    assert "Few words." in skill["content"] and question["content"] == "Next"
    operator.ok("POST", f"{chat}/end")
    refused = operator.post(f"{chat}/turns", json={"text": "More"})
    assert code_of(refused) == (409, "conversation_closed")
    assert len(operator.texts(chat)) == 2


def test_the_audit_gives_the_bytes_that_the_provider_received(operator, provider):
    provider.will("One.", says("Two.", usage=(30, 2, 20)))
    chat = operator.create()
    operator.ask(chat, "First")
    reply = operator.ask(chat, "Second")[-1].data
    assert operator.get(f"{chat}/requests/2/raw").content == provider.received[1]
    (request,) = operator.ok("GET", f"{chat}/requests", after=1)
    assert (request["reply"], request["usage"]["cached"]) == (reply["seq"], 20)
    audit = operator.ok("GET", f"{chat}/messages/{reply['seq']}/audit", limit=2)
    assert (audit["n"], audit["verified"]) == (2, True)
    assert [each["text"] for each in audit["account"]] == ["One.", "Second"]
    diff = operator.ok("GET", f"{chat}/requests/2/diff")
    assert [section["text"] for section in diff["added"]] == ["One.", "Second"]
    assert operator.ok("GET", "/usage", by="model")[0]["cached"] == 20


def test_the_audit_shows_what_was_summarised_and_what_was_reached_back_for(serve):
    operator = serve(policy=turnlog.Policy(max_tokens=600))
    chat = operator.create()
    first, *_ = operator.ok("POST", f"{chat}/messages", {"messages": numbered(200)})
    body = {"text": "What was this?", "quote": first["seq"], "stream": False}
    reply = operator.ok("POST", f"{chat}/turns", body)
    audit = operator.ok("GET", f"{chat}/messages/{reply['seq']}/audit", limit=2)
    assert ("m0", "quoted") in [(each["text"], each["fate"]) for each in audit["reached_back"]]
    assert operator.ok("GET", f"{chat}/summaries")[-1]["text"] == audit["summary"]["text"]


def test_search_finds_a_message_until_it_is_purged(operator):
    chat = operator.create(id="a")
    operator.ask(chat, "My password is swordfish")
    (hit,) = operator.ok("GET", "/search", query="swordfish")
    assert operator.ok("GET", f"{chat}/search", query="swordfish") == [hit]
    operator.ok("POST", "/purge", {"id": "a", "message": hit["seq"]})
    assert operator.ok("GET", "/search", query="swordfish") == []
    assert "swordfish" not in operator.get(f"{chat}/events").text


def test_with_no_model_reading_works_and_a_turn_says_how_to_set_one(serve):
    operator = serve(model=None)
    assert operator.ok("GET", "/me")["has_model"] is False
    refused = operator.post(f"{operator.create()}/turns", json={"text": "Hello"})
    assert code_of(refused) == (409, "no_model")
    assert "TURNLOG_MODEL" in refused.text


def test_a_search_takes_filters(operator):
    operator.ask(operator.create(id="a"), "Reply to me")
    assert [hit["role"] for hit in operator.ok("GET", "/search", query="reply", role="user")] == [
        "user"
    ]
    assert operator.ok("GET", "/search", query="reply", until="2020-01-01T00:00:00Z") == []
