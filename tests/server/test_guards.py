import logging
import socket

import pytest

import turnlog
from tests.provider import HANG, says
from tests.server.serving import TOKEN, code_of, eventually, until
from turnlog.adapters.server import Limits, create_app, user_token


def test_every_route_refuses_a_request_with_no_token(operator, connect):
    stranger = connect(operator.url, None)
    for path, methods in stranger.get(f"{operator.url}/openapi.json").json()["paths"].items():
        for method in methods:
            refused = stranger.request(method, operator.url + path.format(id=1, seq=1, n=1, turn=1))
            assert code_of(refused) == (401, "bad_token"), (method, path)


def test_a_wrong_expired_altered_or_foreign_token_is_refused(operator, connect):
    ann, bob = (user_token(user, token=TOKEN) for user in ("ann", "bob"))
    assert connect(operator.url, ann).ok("GET", "/me")["user"] == "ann"
    for token in (
        TOKEN[:-1],
        user_token("ann", token=TOKEN, days=1e-12),
        user_token("ann", token="another server's"),
        f"{bob.partition('.')[0]}.{ann.partition('.')[2]}",
    ):
        assert code_of(connect(operator.url, token).get("/me")) == (401, "bad_token")


def test_an_app_cannot_be_made_with_an_empty_token(log):
    with pytest.raises(turnlog.InvalidInput, match="empty"):
        create_app(log, token="")


def test_a_link_is_swapped_for_a_cookie_and_stays_out_of_the_access_log(operator, connect, caplog):
    browser = connect(operator.url, None)
    assert "set-cookie" not in browser.get(f"{operator.url}/?token=wrong").headers
    with caplog.at_level(logging.INFO, "uvicorn.access"):
        swapped = browser.get(f"{operator.url}/?token={TOKEN}")
    cookie = swapped.headers["set-cookie"]
    assert (swapped.status_code, swapped.headers["location"]) == (303, "./")
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert "303" in caplog.text and TOKEN not in caplog.text
    assert browser.ok("GET", "/me")["operator"]
    browser.ok("POST", "/logout")
    assert browser.get("/me").status_code == 401


def test_a_users_cookie_is_no_more_than_their_token(operator, as_user):
    ann = as_user(operator, "ann")
    ann.ok("POST", "/login")
    del ann.headers["authorization"]
    assert ann.ok("GET", "/me") == {
        "operator": False,
        "user": "ann",
        "has_model": True,
        "model": None,
    }


def test_an_unknown_host_name_is_refused(serve):
    operator = serve(app={"hosts": ["chat.example"]})
    for host in ("other.example", "localhost.other.example", "localhost@other.example", ""):
        for url in ("/me", f"{operator.url}/"):
            assert code_of(operator.get(url, headers={"Host": host})) == (403, "bad_host")
    for host in ("chat.example", "LOCALHOST:1", "[::1]:8765"):
        assert operator.get("/me", headers={"Host": host}).is_success


def test_another_sites_page_is_refused(serve):
    operator = serve(app={"origins": ["https://app.example"]})
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert code_of(operator.post("/conversations", headers=headers)) == (403, "bad_origin")
    for origin in (operator.url, "https://app.example"):
        assert operator.post("/conversations", headers={"Origin": origin}).is_success


def test_a_body_over_the_limit_is_refused_before_it_has_all_come(serve):
    operator = serve(app={"limits": Limits(body_bytes=1_000)})
    start = f"POST /api/markdown HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    for unfinished in (
        "Content-Length: 9999999999\r\n\r\n",
        f"Transfer-Encoding: chunked\r\n\r\n7d0\r\n{'x' * 2_000}\r\n",
    ):
        with socket.create_connection(("127.0.0.1", operator.base_url.port), 30) as connection:
            connection.sendall((start + unfinished).encode())
            assert connection.recv(12) == b"HTTP/1.1 413"
    assert operator.ok("POST", "/markdown", {"text": "x" * 900})


@pytest.mark.parametrize(
    "body",
    [b"[" * 100_000, b'{"text": "\xff"}', b'{"\\ud83d": 1}', b'{"quote": 1%b}' % (b"0" * 5_000)],
    ids=["deep", "not UTF-8", "half an emoji", "huge number"],
)
def test_a_malformed_body_is_refused(operator, body):
    headers = {"Content-Type": "application/json"}
    refused = operator.post(f"{operator.create()}/turns", content=body, headers=headers)
    assert refused.status_code in (400, 422)


def test_turns_over_the_limits_are_refused_until_one_ends(serve, as_user, provider):
    operator = serve(app={"limits": Limits(turns=2, turns_per_user=1)})
    ann, bob, question = as_user(operator, "ann"), as_user(operator, "bob"), {"text": "Hello"}
    provider.will(says("…", HANG), says("…", HANG))
    first, second = ann.create(), ann.create()
    with ann.turn(first, "One") as anns:
        until(anns, "answer_chunk")
        assert code_of(ann.post(f"{second}/turns", json=question)) == (429, "too_many_turns")
        with bob.turn(bob.create(), "Two") as bobs:
            until(bobs, "answer_chunk")
            for url in (f"{second}/turns", f"{operator.url}/v1/chat/completions"):
                assert code_of(operator.post(url, json=question)) == (429, "too_many_turns")
        assert ann.texts(second) == []
        ann.ok("POST", f"{first}/interrupt")
    eventually(lambda: ann.post(f"{second}/turns", json=question).is_success)


@pytest.mark.parametrize("field", ["model", "base_url", "api_key", "params", "policy"])
def test_no_request_chooses_the_provider(operator, provider, field):
    turn = operator.post(f"{operator.create()}/turns", json={"text": "Hello", field: "x"})
    created = operator.post("/conversations", json={field: "x"})
    assert code_of(turn) == code_of(created) == (422, "invalid_input")
    assert provider.received == []


def test_pages_data_and_refusals_all_carry_the_content_security_policy(operator):
    for url in (f"{operator.url}/", f"{operator.url}/docs", "/me", "/nothing"):
        headers = operator.get(url).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"


def test_only_the_pages_own_files_are_served(operator):
    assert operator.get(f"{operator.url}/main.js").is_success
    assert operator.get(f"{operator.url}/%2e%2e/app.py").status_code == 404


def test_a_store_that_fails_is_explained_only_to_the_operator(operator, as_user, monkeypatch):
    def fail(*_, **__):
        raise turnlog.StoreError("/srv/private.db is full")

    monkeypatch.setattr(operator.log, "sessions", fail)
    told, kept_out = operator.get("/conversations"), as_user(operator, "ann").get("/conversations")
    assert code_of(told) == code_of(kept_out) == (503, "store_error")
    assert "private.db" in told.text and "private.db" not in kept_out.text
