"""A rule about messages, requests or replies holds alike, whichever way they come in."""

import json

import pytest

import turnlog
from tests import strict
from tests.conformance import entries
from tests.conformance.entries import USAGE, weather
from tests.talk import kinds, of_type, seen


def over(kinds):
    return pytest.mark.parametrize("entry", kinds, indirect=True, ids=lambda kind: kind.__name__)


@pytest.fixture
def entry(request, opened, provider):
    """It has played a first exchange, so that there is a conversation to configure."""
    policy = turnlog.Policy(max_tokens=9_000)
    made = request.param(opened(model=provider.model(), policy=policy), provider)
    made.play("Hello", [], "Hi.")
    return made


def told(messages):
    """Each turn's role and text, and for the assistant's, each call's city with its result."""
    results = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}

    def answered(call):
        return json.loads(call["function"]["arguments"])["city"], results[call["id"]]

    turns = [message for message in messages if message["role"] != "tool"]
    return [(m["role"], m["content"] or list(map(answered, m["tool_calls"]))) for m in turns]


@over(entries.ALL)
def test_the_same_exchange_gives_the_same_next_request(entry):
    entry.play("Where is it warm?", [["Cairo", "Oslo"], ["Lima"]], "In Cairo.")
    messages = entry.chat.prepare("Thanks").messages
    strict.chat(messages)
    assert told(messages) == [
        ("user", "Hello"),
        ("assistant", "Hi."),
        ("user", "Where is it warm?"),
        ("assistant", [("Cairo", weather("Cairo")), ("Oslo", weather("Oslo"))]),
        ("assistant", [("Lima", weather("Lima"))]),
        ("assistant", "In Cairo."),
        ("user", "Thanks"),
    ]
    assert {found.fate for found in entry.chat.audit().account()} == {"verbatim"}
    assert entry.log.verify().ok


@over(entries.ALL)
def test_the_last_rounds_reply_ends_the_conversation_and_its_calls_do_not(entry):
    entry.chat.configure(policy=turnlog.Policy(auto_end=True, max_rounds=2))
    entry.play("Where is it warm?", [["Cairo"]], "In Cairo.")
    ended = entry.log.find("c")
    assert (ended.ended, ended.generation, ended.history()[-1].text) == (True, 1, "In Cairo.")


@over(entries.ALL)
def test_a_conversations_own_policy_outlasts_the_logs(entry):
    own = turnlog.Policy(max_tokens=5_000)
    entry.chat.configure(policy=own)
    entry.play("Again", [], "Hi again.")
    assert entry.chat.policy == own


@over(entries.REQUESTING)
def test_a_reply_keeps_its_request_and_its_usage_whatever_was_written_between(entry):
    entry.meanwhile = lambda: entry.chat.rename("A title")
    entry.play("Where is it warm?", [["Cairo", "Oslo"]], "In Cairo.")
    replies = [message for message in entry.chat.history() if message.role == "assistant"]
    assert [entry.chat.audit(reply=reply.seq).n for reply in replies] == [1, 2, 3]
    (usage,) = entry.log.usage(by=[])
    assert (usage.calls, usage.input, usage.output) == (3, 3 * USAGE[0], 3 * USAGE[1])


@over(entries.PLANNING)
def test_a_long_tool_loop_is_summarised_all_the_way(entry):
    entry.chat.configure(policy=turnlog.Policy(max_tokens=500))
    entry.play("Tour the world", [[f"City {n}"] for n in range(60)], "Done.")
    assert len(of_type(entry.chat, "history.summarized")) > 4
    assert {"history.truncated", "summary.failed"}.isdisjoint(kinds(entry.chat))


@over(entries.PLANNING)
def test_what_is_truncated_after_a_failed_summary_has_that_failure_on_record(entry, provider):
    entry.chat.configure(policy=turnlog.Policy(max_tokens=500))
    provider.summaries.append(entries.says(""))
    entry.play("Tour the world", [[f"City {n}"] for n in range(25)], "Done.")
    compactions = [kind for kind in kinds(entry.chat) if kind.startswith(("history", "summary"))]
    compactions = [kind for kind in compactions if kind != "history.kept"]
    assert compactions[:3] == ["summary.failed", "history.truncated", "history.summarized"]
    assert compactions.count("history.truncated") == 1


@over(entries.PLANNING)
def test_an_old_message_is_recalled_and_the_preview_foretold_it(entry):
    entry.chat.configure(policy=turnlog.Policy(max_tokens=600, strategy="truncate"))
    entry.play("My locker code is zebra-41", [], "Noted.")
    entry.play("Tour the world", [[f"City {n}"] for n in range(25)], "Done.")
    assert "zebra-41" in seen(entry.chat.context("What is my locker code?"))
    entry.play("What is my locker code?", [], "It is on record.")
    fates = {found.message.text: found.fate for found in entry.chat.audit().account()}
    assert fates["My locker code is zebra-41"] == "recalled"


@over(entries.ALL)
def test_a_replay_makes_one_request_for_each_time_that_the_model_spoke(entry):
    entry.play("Where is it warm?", [["Cairo", "Oslo"], ["Lima"]], "In Cairo.")
    (run,) = entry.log.replay("c", {"own": entry.chat.policy})
    assert (run.requests, run.error) == (4, None)
    assert run.sizes == sorted(set(run.sizes))
