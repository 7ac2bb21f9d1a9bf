import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import turnlog
from tests.provider import HANG, RESET, calls, says
from tests.server.serving import TOKEN, code_of, eventually, text_of, until


def names(events):
    return [event.name for event in events]


def weather(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}"


def forecasts(_):
    return [turnlog.Passage(id=id, text=f"Forecast {id}") for id in "ab"]


def test_a_turn_streams_its_updates_and_ends_with_the_recorded_reply(serve, provider):
    operator = serve(tools=[weather], retriever=forecasts, suggester=lambda _: ["Tomorrow?"])
    provider.will(calls(("weather", {"city": "Oslo"}), reasoning="Hm."), says("It is ", "sunny."))
    chat = operator.create()
    events = operator.ask(chat, "Weather?")
    assert names(events) == [
        *("answer_begin", "citation", "citation", "reasoning", "tool_call", "tool_result"),
        *("answer_chunk", "answer_chunk", "answer_complete"),
    ]
    assert events[5].data["text"] == "Sunny in Oslo"
    assert events[-1].data["suggestions"] == ["Tomorrow?"]
    assert events[-1].data == operator.ok("GET", f"{chat}/messages")[-1]


def test_a_handlers_answer_carries_its_data_and_redirect(serve):
    operator = serve(
        recognizer=turnlog.RuleRecognizer({"pay": "pay"}),
        handlers={"pay": lambda _: turnlog.Answer("This way.", {"due": 3}, "/checkout")},
    )
    reply = operator.ask(operator.create(), "I want to pay")[-1].data
    assert (reply["data"], reply["redirect"]) == ({"due": 3}, "/checkout")


def test_an_attachment_reaches_the_model(operator, provider):
    image = {"type": "image", "url": "data:image/png;base64,AAAA"}
    body = {"text": "What is this?", "attachments": [image], "stream": False}
    assert operator.ok("POST", f"{operator.create()}/turns", body)["status"] == "completed"
    assert provider.requests[0]["messages"][-1]["content"][1]["image_url"]["url"] == image["url"]


@pytest.mark.parametrize(("fault", "ending"), [(RESET, "error"), (HANG, "timeout")])
def test_a_turn_that_breaks_ends_its_stream_and_says_how(serve, provider, fault, ending):
    operator = serve(timeout=0.3 if fault is HANG else 60)
    provider.will(says("Half", fault))
    events = operator.ask(operator.create(), "Hello")
    assert events[-1].name == ending
    assert events[-1].data["text"] == text_of(events)


def test_a_dropped_connection_stops_nothing_and_the_client_resumes(operator, provider):
    dropped, resumed = threading.Event(), threading.Event()
    provider.will(says("One 😀", dropped, " two", resumed, " three"))
    chat = operator.create()
    with operator.turn(chat, "Count") as events:
        before = until(events, "answer_chunk")
    dropped.set()
    turn = operator.ok("GET", chat)["turn"]
    with operator.follow(chat, turn, Last_Event_ID=before[-1].id) as events:
        after = until(events, "answer_chunk")
        resumed.set()
        after += events
    assert names(after) == ["answer_chunk", "answer_chunk", "answer_complete"]
    assert text_of(before + after) == "One 😀 two three"


def test_an_ended_turn_resumes_from_any_event_with_nothing_lost_or_repeated(serve, provider):
    operator = serve(tools=[weather], retriever=forecasts)
    both = calls(
        ("weather", {"city": "Oslo"}), ("weather", {"city": "东京"}), chunks=["A ", "sec."]
    )
    provider.will(both, says("晴 ", "😀 ", "everywhere."))
    chat = operator.create()
    live = operator.ask(chat, "Weather?")
    turn = live[0].data["turn"]

    def whole(events):
        others = [(event.name, event.data) for event in events if event.name != "answer_chunk"]
        return text_of(events), sorted(others, key=lambda other: other[0])

    for n, last in enumerate(live[:-1], 1):
        with operator.follow(chat, turn, Last_Event_ID=last.id) as rest:
            assert whole([*live[:n], *rest]) == whole(live)
    finished = operator.get(f"{chat}/turns/{turn}", headers={"Last-Event-ID": live[-1].id})
    assert finished.status_code == 204


def test_an_event_id_that_is_not_of_the_turn_is_refused(operator):
    chat = operator.create()
    first, second = operator.ask(chat, "One")[0], operator.ask(chat, "Two")[0]
    for id in (first.id, "7"):
        refused = operator.get(f"{chat}/turns/{second.data['turn']}", headers={"Last-Event-ID": id})
        assert code_of(refused) == (422, "invalid_input")
    assert code_of(operator.get(f"{chat}/turns/1")) == (404, "not_found")


def test_a_retracted_reply_cannot_be_read_by_following_its_turn(operator):
    chat = operator.create()
    reply = operator.ask(chat, "Hello")[-1].data
    operator.ok("POST", f"{chat}/messages/{reply['seq']}/retract")
    assert code_of(operator.get(f"{chat}/turns/{reply['turn']}")) == (404, "not_found")


def test_a_retry_joins_the_turn_that_it_began(operator, provider):
    joined = threading.Event()
    provider.will(says("One", joined, " two"))
    chat = operator.create()
    with operator.turn(chat, "Count", Idempotency_Key="k") as first:
        until(first, "answer_chunk")
    with operator.turn(chat, "Count", Idempotency_Key="k") as retry:
        during = until(retry, "answer_chunk")
        joined.set()
        during += retry
    assert text_of(during) == text_of(operator.ask(chat, "Count", Idempotency_Key="k")) == "One two"
    other = operator.post(f"{chat}/turns", json={"text": "Else"}, headers={"Idempotency-Key": "k"})
    assert code_of(other) == (409, "conflict")
    assert len(provider.received) == 1


def test_retries_that_race_start_one_turn(operator, provider):
    chat = operator.create()
    with ThreadPoolExecutor(6) as pool:
        streams = pool.map(lambda _: operator.ask(chat, "Hello", Idempotency_Key="k"), range(6))
        assert {text_of(events) for events in streams} == {"Reply 1."}
    assert operator.texts(chat) == ["Hello", "Reply 1."]


def test_a_reader_that_never_reads_holds_nobody_up(operator, provider):
    stalled = threading.Event()
    chunks = ["晴" * 30_000] * 100  # more than the kernel will buffer
    provider.will(says("Here:", stalled, *chunks))
    chat = operator.create()
    with operator.turn(chat, "Go on") as events, socket.socket() as slow:
        turn = until(events, "answer_chunk")[0].data["turn"]
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1_024)
        slow.connect(("127.0.0.1", operator.base_url.port))
        request = f"GET /api{chat}/turns/{turn} HTTP/1.1\r\nHost: localhost\r\n"
        slow.sendall(f"{request}Authorization: Bearer {TOKEN}\r\n\r\n".encode())
        assert slow.recv(12) == b"HTTP/1.1 200"
        stalled.set()
        rest = list(events)
    assert (rest[-1].name, text_of(rest)) == ("answer_complete", "".join(chunks))


def test_a_turn_is_followed_and_interrupted_from_another_server(serve, store, provider):
    here, there, moved = serve(store), serve(store), threading.Event()
    provider.will(says("One", moved, " two", HANG))
    chat = here.create()
    with here.turn(chat, "Count") as events:
        before = until(events, "answer_chunk")
        moved.set()
        with there.follow(chat, there.ok("GET", chat)["turn"], Last_Event_ID=before[-1].id) as far:
            after = until(far, "answer_chunk")
            assert there.ok("POST", f"{chat}/interrupt") == {"interrupted": True}
            after += far
        assert text_of(before + after) == "One two"
        assert after[-1].name == "interrupted"
        assert list(events)[-1] == after[-1]


def test_deleting_a_conversation_ends_its_streams_on_every_server(serve, provider):
    here, there = serve(), serve()
    provider.will(says("One", HANG))
    chat = here.create()
    with here.turn(chat, "Count") as near, there.follow(chat, next(near).data["turn"]) as far:
        there.ok("DELETE", chat)
        assert list(near)[-1].name == list(far)[-1].name == "interrupted"


def test_a_turn_whose_server_died_is_closed_by_whoever_follows_it(operator, monkeypatch):
    def begin_and_die(draft):
        draft.record(turnlog.events.TurnStarted(**draft.stamp(), question=question.seq))

    record = operator.log.conversation("a")
    question = record.add("user", "Hello")
    record._ref.write(begin_and_die)
    with operator.follow("/conversations/a", record.seq) as events:
        next(events)
        monkeypatch.setattr("turnlog.engine.decide.lease.LEASE_MS", 0)
        (ending,) = events
    assert ending.name == "error"
    assert list(record.events())[-1].seq == ending.data["seq"]


def test_an_idle_conversation_is_summarised_once_by_two_servers(serve, store, opened, provider):
    messages = [{"role": "user", "content": f"Fact {n}"} for n in range(4)]
    record, both_looked = opened(store).conversation("a"), threading.Event()
    record.extend(messages)
    provider.summaries.append(says("Four facts.", both_looked))
    policy = turnlog.Policy(idle_summary=True, idle_minutes=0, idle_min_messages=4)
    serve(store, policy=policy)
    assert provider.hanging.wait(30)
    assert serve(store, policy=policy).log.upkeep().summarized == []
    both_looked.set()
    assert [summary.text for summary in eventually(record.summaries)] == ["Four facts."]
    assert len(provider.received) == 1


def test_upkeep_runs_again_and_again(serve):
    log = serve(policy=turnlog.Policy(expire_after_minutes=1e-6, idle_check_minutes=1e-3)).log
    for id in "ab":
        record = log.conversation(id)
        record.add("user", "Hello")
        eventually(lambda record=record: record.ended)


def test_views_catch_up_with_nobody_reading_them(serve, log, path):
    log.sessions()
    log.conversation("a").add("user", "Hello")
    serve()
    with closing(sqlite3.connect(path)) as db:
        assert eventually(lambda: db.execute("SELECT name FROM sessions").fetchall()) == [("a",)]
