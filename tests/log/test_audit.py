import hashlib
import json
import os

import pytest

import turnlog
from tests.provider import is_summary
from tests.talk import assistant, call, result, rewrite, small_talk, sql, user


def fates(audit):
    return {found.message.text: found.fate for found in audit.account()}


def test_every_request_of_200_turns_is_what_the_server_received(opened, provider, path, cli):
    chat = opened(model=provider.model(), policy=turnlog.Policy(max_tokens=700)).conversation("a")
    changes = {
        80: turnlog.Policy(max_tokens=500, strategy="sliding"),
        120: turnlog.Policy(max_tokens=900),
    }
    for n in range(200):
        if n in changes:
            chat.configure(policy=changes[n], system=f'Prompt "{n}" \\ 你好')
        chat.ask(
            f'Turn {n}: "garden" \\ \n\t\x01 花园 😀 {n % 7}', quote=3 if n % 50 == 49 else None
        )
    assert sum(map(is_summary, provider.requests)) > 5
    for table in ("sessions", "search_terms", "search_streams", "snapshots", "names"):
        sql(path, f"DROP TABLE IF EXISTS {table}")
    log = opened(policy=turnlog.Policy(max_tokens=50))
    audits = [log.find("a").audit(n) for n in range(1, len(provider.received) + 1)]
    assert [audit.body for audit in audits] == provider.received
    assert all(audit.verified and not audit.prepared for audit in audits)
    listed = json.loads(cli("audit", "a", "--json").out)
    assert [row["sha256"] for row in listed] == [
        hashlib.sha256(b).hexdigest() for b in provider.received
    ]
    for purpose in ("reply", "summary"):
        n = [row["n"] for row in listed if row["purpose"] == purpose][-1]
        assert cli("audit", "a", n, "--raw").stdout == provider.received[n - 1]


def test_a_prepared_request_has_its_model_tools_and_parameters(log):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    chat = log.conversation("a", system="Be kind")
    request = chat.prepare("Hi", model="my-model", tools=tools, params={"temperature": 0.2})
    expected = {
        "model": "my-model",
        "messages": request.messages,
        "tools": tools,
        "temperature": 0.2,
    }
    assert json.loads(request.body) == expected
    assert (chat.audit(1).body, chat.audit(1).prepared) == (request.body, True)
    reply = chat.add("assistant", "Hello")
    assert chat.audit(reply=reply.seq).n == 1
    assert (
        json.loads(chat.prepare("Bye", model="anthropic:x").body)["system"][0]["text"] == "Be kind"
    )


def test_an_unanswered_prepare_blocks_nothing(log):
    chat = log.conversation("a")
    chat.prepare("One")
    assert chat.prepare("Two").messages == [user("One\n\nTwo")]


def test_each_earlier_message_is_accounted_for(opened):
    log = opened(summarizer=lambda *_: "They talked.")
    chat = log.conversation("a", policy=turnlog.Policy(max_tokens=900))
    chat.add("user", "Before the clear")
    chat.clear()
    old = chat.extend(
        [user("Pin me"), assistant("Quote me"), assistant("The axolotl is called Wobble")]
    )
    chat.pin(old[0].seq)
    chat.extend(small_talk(40, 1))
    chat.retract(chat.add("user", "Retract me").seq)
    chat.extend(
        [user("Fetch it"), call(), result("long " * 3_000), assistant("Done"), result("Stray")]
    )
    chat.prepare("What is the axolotl called?", quote=old[1].seq)
    found = fates(chat.audit())
    assert found["Before the clear"] == "cleared"
    assert (found["Pin me"], found["Quote me"]) == ("pinned", "quoted")
    assert found["The axolotl is called Wobble"] == "recalled"
    assert found[small_talk(1, 15)[0]["content"]] == "summarized"
    assert (found["Retract me"], found["Stray"]) == ("withdrawn", "unpaired")
    assert (found["long " * 3_000], found["Done"]) == ("clipped", "verbatim")
    assert "axolotl" in [f.reason for f in chat.audit().account()]
    assert chat.audit().summary.covers[0][0] <= old[0].seq


def test_a_later_retraction_does_not_change_an_old_account(log):
    chat = log.conversation("a")
    first = chat.add("user", "One")
    body = chat.prepare("Two").body
    chat.retract(first.seq)
    assert (chat.audit(1).body, fates(chat.audit(1))["One"]) == (body, "verbatim")


def test_the_diff_shows_what_changed_and_where_the_prefix_broke(log):
    chat = log.conversation("a", system="Be kind")
    for text in ("One", "Two"):
        chat.prepare(text, model="anthropic:x")
        chat.add("assistant", "Yes")
    grown = chat.audit(2).diff()
    assert (grown.previous, grown.shared, grown.prefix_broken) == (1, 2, False)
    assert [section.text for section in grown.added] == ["Yes", "Two"]
    chat.configure(system="Be brief")
    chat.prepare("Three", model="anthropic:x", params={"top_p": 0.5})
    broken = chat.audit(3).diff()
    assert (broken.shared, broken.prefix_broken, broken.changed_settings) == (0, True, ["top_p"])
    assert [section.text for section in broken.removed] == ["Be kind"]


@pytest.mark.parametrize("model", ["m", "anthropic:m"])
@pytest.mark.parametrize("strategy", ["sliding", "auto"])
def test_storage_is_linear_even_if_each_turn_is_a_new_process(path, strategy, model):
    policy, sizes = turnlog.Policy(max_tokens=1_500, strategy=strategy, recall=False), []
    tools = [{"type": "function", "function": {"name": "f", "description": "word " * 300}}]
    for n in range(120):
        with turnlog.open(path, policy=policy) as log:
            chat = log.conversation("a", system="Rule. " * 200)
            question, reply = small_talk(2, 2 * n)
            chat.prepare(question["content"], tools=tools, model=model)
            chat.add(**reply)
        sizes.append(sql(path, "SELECT SUM(LENGTH(state)) FROM events")[0][0])
    assert (sizes[-1] - sizes[-41]) / 40 < 1.1 * (sizes[-41] - sizes[-81]) / 40 < 3_000


def test_any_request_of_a_long_log_is_found(opened):
    chat = opened().conversation("a")
    bodies = []
    for n in range(150):
        bodies.append(chat.prepare(f"Question {n}").body)
        chat.extend(small_talk(400 if n == 20 else 1, 1))
    cold = opened().find("a")
    assert [cold.audit(n).body for n in range(1, 151)] == bodies
    assert [request.n for request in cold.requests(2, after=99)] == [100, 101]
    with pytest.raises(turnlog.NotFound, match="requests 1 to 150"):
        cold.audit(151)


def swap(store):
    for old, new in ((3, 999), (4, 3), (999, 4)):
        sql(
            store, "UPDATE events SET originator_version = ? WHERE originator_version = ?", new, old
        )


@pytest.mark.parametrize(
    ("tamper", "problem"),
    [
        (lambda store: rewrite(store, 3, b"Line 1", b"Line 9"), "edited"),
        (lambda store: rewrite(store, 3, b'"assistant"', b'"user"'), "edited"),
        (lambda store: sql(store, "DELETE FROM events WHERE originator_version = 3"), "missing"),
        (swap, "event 4 stands in its place"),
    ],
)
def test_verify_names_an_edited_missing_or_reordered_event(any_log, store, tamper, problem):
    any_log.conversation("a").extend(small_talk(6))
    assert any_log.verify().ok
    tamper(store)
    (found,) = any_log.verify().problems
    assert (found.conversation, found.seq) == ("a", 3)
    assert problem in found.problem


def test_verify_finds_an_erasure_that_no_purge_made(log, path):
    from turnlog.engine.log.codec import erase

    log.conversation("a").extend(small_talk(4))
    ((data,),) = sql(path, "SELECT CAST(state AS BLOB) FROM events WHERE originator_version = 3")
    rewrite(path, 3, data, erase(data))
    assert [str(p) for p in log.verify().problems] == [
        "conversation a, event 3: it was erased without a purge"
    ]


def test_an_audit_of_edited_text_does_not_verify(opened, path):
    opened().conversation("a").prepare("Refund 10 euros")
    rewrite(path, 2, b"10", b"99")
    assert not opened().find("a").audit(1).verified


def test_a_kept_head_finds_a_cut_off_or_rewritten_log(any_log, store, opened, tmp_path):
    chat = any_log.conversation("a")
    chat.extend(small_talk(4))
    head = any_log.verify().head
    chat.extend(small_talk(2))
    any_log.purge("a", message=2)
    assert any_log.verify(head).ok
    forged = opened(os.fspath(tmp_path / "forged.db"))
    forged.conversation("a").extend(small_talk(6))
    assert "rewritten" in forged.verify(head).problems[0].problem
    sql(store, "DELETE FROM events WHERE originator_version > 4")
    assert "cut off" in any_log.verify(head).problems[0].problem
