"""History gives way by worth: the user's words stay longest, and old results go first."""

import json
import random
from datetime import UTC, datetime
from itertools import pairwise

import pytest

import turnlog
from tests import strict
from tests.provider import calls, refuses
from tests.talk import assistant, of_type, seen, small_talk, user
from tests.trust.canary import CANARY, holds

RULE = "Never modify migrations/. Fix the failing tests."
LOG = "2026-05-04 10:00:01 worker started, queue is empty\n"


def step(n, result, name="run", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments or {"command": f"check {n}"})}
    return [
        assistant(None, tool_calls=[{"id": f"c{n}", "type": "function", "function": function}]),
        {"role": "tool", "tool_call_id": f"c{n}", "content": result},
    ]


def work(chat, steps, size=4_000, start=0):
    """The request after each step."""
    requests = []
    for n in range(start, start + steps):
        chat.extend(step(n, LOG * (size // len(LOG))))
        requests.append(chat.prepare())
    return requests


def fate_of(chat, seq):
    return next(found.fate for found in chat.audit().account() if found.message.seq == seq)


def test_a_rule_outlasts_a_long_run_whose_stubs_need_no_model(opened):
    summaries = []
    chat = opened(summarizer=lambda *given: summaries.append(given) or "So far.").conversation("a")
    rule, sizes, requests = chat.add("user", RULE), random.Random(1), []
    for n in range(150):
        requests += work(chat, 1, sizes.randrange(2_000, 30_000), n)
    chat.extend([assistant("I have paused."), user("continue")])
    requests += work(chat, 20, start=150)

    for request in requests:
        strict.chat(request.messages)
        assert RULE in seen(request) and request.tokens <= 16_000
    assert len(summaries) <= 3 and fate_of(chat, rule.seq) == "kept"
    assert chat.audit(170).body == requests[-1].body


def test_a_compaction_only_adds_to_the_stubs_before_it(log):
    chat = log.conversation("a")
    chat.add("user", RULE)
    texts = [seen(request) for request in work(chat, 60)]
    stubs = list(
        dict.fromkeys(text.partition("\n</steps>")[0] for text in texts if "<steps" in text)
    )
    assert 3 < len(stubs) < 15 and all(new.startswith(old) for old, new in pairwise(stubs))


def test_a_stub_tells_the_call_its_failure_and_what_it_showed(log):
    chat = log.conversation("a", policy=turnlog.Policy(max_tokens=4_000))
    chat.add("user", RULE)
    failed = chat.extend(step(900, f"Error: no such table\n{LOG * 90}", command="make db"))
    found = chat.extend(
        step(901, f"{LOG * 90}billing/ledger.py ORD-7731\n{LOG * 9}", query="refunds")
    )
    text = seen(work(chat, 6)[-1])
    assert f"run(make db) -> #{failed[1].seq} FAILED" in text and "no such table" in text
    assert f"run(refunds) -> #{found[1].seq} returned" in text
    assert "billing/ledger.py" in text and "ORD-7731" in text
    assert fate_of(chat, found[1].seq) == "stubbed"


def test_the_newest_reading_of_a_file_outlasts_older_ones(log):
    chat = log.conversation("a")
    chat.add("user", RULE)
    for version in ("old", "new"):
        content = f"The setting is {version} here.\n" * 40
        reading = chat.extend(step(version, content, "read", path="app/config.py"))
    text = seen(work(chat, 30, 12_000)[-1])
    assert "is new here" in text and "is old here" not in text
    assert fate_of(chat, reading[1].seq) == "latest"


def test_the_model_can_read_a_stubs_result_back_in_the_same_turn(opened, provider):
    def dump(n: int) -> str:
        return f"{LOG * 300}The answer of {n} is hidden here."

    def read_first(_):
        first = next(message for message in chat.history() if message.role == "tool")
        assert f"#{first.seq} returned" in provider.last_text
        return calls(("read_record", {"first": first.seq, "count": 1, "skip": 14_000}))

    chat = opened(model=provider.model()).conversation("a")
    provider.will(*(calls(("dump", {"n": n})) for n in range(4)), read_first, "Done.")
    chat.ask("Dump", tools=[dump, turnlog.read_record])
    assert "The answer of 0 is hidden here." in provider.last_text


def test_pasted_output_does_not_push_out_what_the_user_said(log):
    chat = log.conversation("a", policy=turnlog.Policy(max_tokens=4_000))
    chat.extend([*small_talk(4), user("My account is 5521-B."), assistant("Noted.")])
    for n in range(80):
        request = chat.prepare(f"Output {n}:\n{LOG * 30}")
        chat.add("assistant", f"Try again, number {n}.")
    assert "[user]: My account is 5521-B." in seen(request).partition("</said>")[0]


def test_one_who_talks_a_lot_pushes_out_no_other_member(log):
    chat = log.conversation("a", policy=turnlog.Policy(max_tokens=2_000, recall=False))
    for text in ("Good morning", "I cannot come on friday"):
        chat.add("user", text, member="ann")
    for message in small_talk(400):
        chat.prepare(message["content"], member="bob")
    assert "(ann)]: I cannot come on friday" in seen(chat.context()).partition("</said>")[0]


def test_kept_words_and_an_extracted_summary_have_their_dates_and_no_code(log):
    chat = log.conversation("a", policy=turnlog.Policy(max_tokens=2_000, recall=False))
    day = datetime(2026, 5, 3, tzinfo=UTC)
    code = "```python\nrows = fetch(Table42, limit=10)\n```\nimport os2\ntotal = 4471 + rows[0]"
    promise = f"We agreed to deploy Atlas 7 tomorrow.\n{code}"
    chat.extend([user("I fly to Oslo tomorrow.", time=day), assistant(promise, time=day)])
    for n in range(8):
        chat.extend([user("Go on"), assistant("So it goes, and on it goes. " * 40)])
        text = seen(chat.prepare(f"And then {n}?"))
    assert "(2026-05-03)\n[user]: I fly to Oslo tomorrow." in text
    assert "(2026-05-03)\n[assistant]: We agreed to deploy Atlas 7 tomorrow." in text
    assert len(chat.summaries()) > 1 and not any(
        word in text for word in ("Table42", "os2", "4471")
    )


@pytest.mark.parametrize("removal", ["retract", "purge", "clear"])
@pytest.mark.parametrize("role", ["user", "tool", "latest"])
def test_what_is_kept_goes_with_its_message(opened, store, path, removal, role):
    log = opened(store)
    chat, secret = log.conversation("a", policy=turnlog.Policy(max_tokens=4_000)), f"id_{CANARY}"
    chat.add("user", RULE)
    if role == "user":
        gone = chat.add("user", secret)
    else:
        gone = chat.extend(
            step(900, f"{secret} " * (20 if role == "latest" else 400), path="a.py")
        )[1]
    chat.add("user", "Go on")
    assert CANARY in seen(work(chat, 8)[-1])

    if removal == "purge":
        log.purge("a", message=gone.seq)
        assert not holds(path) and CANARY.encode() not in chat.audit().body
    else:
        chat.retract(gone.seq) if removal == "retract" else chat.clear()
    assert CANARY not in seen(chat.prepare("Next")) and log.verify().ok


@pytest.mark.parametrize("role", ["user", "tool"])
def test_what_is_kept_is_withheld_if_a_provider_refuses_it(opened, provider, role):
    chat = opened(model=provider.model()).conversation("a", policy=turnlog.Policy(max_tokens=4_000))
    chat.add("user", "bad_word" if role == "user" else RULE)
    chat.extend([*step(900, "bad_word " * 400 * (role == "tool")), user("Go on")])
    work(chat, 8)
    chat.add("assistant", "Done.")
    provider.rule = lambda body: "bad_word" in json.dumps(body) and refuses(400, "high risk")
    assert [chat.ask(text).status for text in ("Next", "And next")] == ["completed"] * 2


@pytest.mark.parametrize(
    "settings",
    [{"strategy": "truncate"}, {"preserve_recent_messages": 0}, {"max_history_messages": 50}],
)
def test_nothing_is_kept_where_a_setting_says_how_much_history_is_sent(log, settings):
    chat = log.conversation("a", policy=turnlog.Policy(max_tokens=1_000, **settings))
    chat.extend(small_talk(200))
    assert "<said" not in seen(chat.prepare("Hello")) and not of_type(chat, "history.kept")


def test_without_earlier_turns_calls_their_stubs_go_too(log):
    chat = log.conversation("a", policy=turnlog.Policy(max_tokens=4_000, include_tool_calls=False))
    chat.add("user", RULE)
    assert "run(check 0)" in seen(work(chat, 8)[-1])
    chat.add("assistant", "Done.")
    text = seen(chat.prepare("Next"))
    assert RULE in text and "check" not in text
