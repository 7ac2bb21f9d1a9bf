"""What only the operator may do over HTTP: find what is hidden, purge it, and revoke tokens."""

import pytest

import turnlog
from tests.server.serving import TOKEN
from tests.talk import call, rewrite, small_talk, user
from tests.trust.canary import CANARY, holds
from turnlog.adapters.server import revoke_tokens


def test_hidden_hits_and_purges_are_the_operators_alone(operator, as_user, path):
    chat = operator.log.conversation("a", user="ann")
    chat.extend([user("Hi", metadata={"card": CANARY}), call(arguments=f'"{CANARY}"')])
    ann, query = as_user(operator, "ann"), {"query": CANARY}

    assert operator.get("/search", params=query).headers["turnlog-left-out"] == "1"
    assert "turnlog-left-out" not in ann.get("/search", params=query).headers
    for route in ("/search", "/conversations/a/search"):
        hits = operator.ok("GET", route, **query, all=1)
        assert {hit["place"]: hit["hidden"] for hit in hits} == {
            "tool_call": None,
            "metadata": "metadata",
        }
        assert ann.ok("GET", route, **query) == []
        assert ann.get(route, params={**query, "all": 1}).status_code == 403
    assert ann.post("/purge", json={"matching": CANARY}).status_code == 403

    for body in ({"older_than": "0h"}, {"matching": CANARY}):
        assert operator.ok("POST", "/purge", {**body, "dry_run": True})["conversations"] == ["a"]
    assert holds(path)
    assert operator.ok("POST", "/purge", {"matching": CANARY})["events"] == 2 and not holds(path)


@pytest.mark.parametrize("through", ["http", "python", "the command line"])
def test_a_users_tokens_are_revoked_on_every_server_for_good(serve, as_user, cli, store, through):
    first, second = serve(store), serve(store)
    ann, bob = as_user(second, "ann"), as_user(second, "bob")
    ann.create()
    if through == "http":
        assert bob.post("/tokens/revoke", json={"user": "ann"}).status_code == 403
        first.ok("POST", "/tokens/revoke", {"user": "ann"})
    elif through == "python":
        revoke_tokens(first.log, "ann", token=TOKEN)
    else:
        cli("revoke", "ann", "--db", store, TURNLOG_TOKEN=TOKEN)
    first.log.purge(user="ann")
    first.log.backup("copy.db")

    for server in (second, serve("copy.db")):
        for route in ("/api/me", "/v1/models"):
            assert ann.get(server.url + route).status_code == 401
    assert bob.ok("GET", "/me") and as_user(second, "ann").ok("GET", "/me")
    assert not holds(store, "ann")


def test_half_a_surrogate_pair_is_no_user(operator):
    for route in ("/tokens", "/tokens/revoke", "/purge", "/conversations"):
        json = {"content-type": "application/json"}
        refused = operator.post(route, content=rb'{"user": "ann\ud83d"}', headers=json)
        assert refused.status_code == 422


@pytest.mark.filterwarnings("ignore:.*stops at event")
def test_a_damaged_conversation_shows_its_good_part_and_where_it_stops(serve, path):
    with turnlog.open(path) as log:
        log.conversation("a").extend(small_talk(6))
    rewrite(path, 4, b'"role"', b'"ro')
    operator = serve()
    page = operator.get("/conversations/a/messages")
    assert ([m["seq"] for m in page.json()], page.headers["turnlog-stops-at"]) == ([2, 3], "4")
    assert operator.ok("GET", "/conversations/a")["stops_at"] == 4
    operator.ok("DELETE", "/conversations/a")
