"""A context always fits and is valid, whatever the history."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnlog
from benchmarks import corpus as data
from tests import strict
from tests.talk import assistant, call, of_type, result, seen, small_talk, user
from turnlog.projections.audit import SENT


def conversation(log, system=None, **policy):
    return log.conversation(system=system, policy=turnlog.Policy(**policy))


def test_all_history_is_sent_while_it_fits(log):
    chat = conversation(log, "Be kind")
    history = [*small_talk(3), call(), result("42"), assistant("It is 42")]
    chat.extend(history)
    assert chat.context("Thanks").messages == [
        {"role": "system", "content": "Be kind"},
        *history,
        user("Thanks"),
    ]


def test_the_new_message_is_sent_once(log):
    chat = conversation(log)
    chat.add("user", "Only once")
    assert seen(chat.prepare()).count("Only once") == seen(chat.context()).count("Only once") == 1


@pytest.mark.parametrize("budget", range(120, 330, 15))
def test_a_call_and_its_result_stay_or_go_together(log, budget):
    chat = conversation(log, max_tokens=budget, strategy="sliding")
    for n in range(6):
        chat.extend(
            [
                user(f"Ask {n}"),
                call(id=f"c{n}"),
                result(f"answer{n} " * 9, f"c{n}"),
                assistant("Ok"),
            ]
        )
    context = chat.context("Next")
    strict.chat(context.messages)
    assert "answer5" in seen(context)
    assert "answer0" not in seen(context)


def test_a_late_result_joins_its_call_and_a_call_with_none_is_closed_as_interrupted(log):
    chat = conversation(log)
    chat.extend(
        [
            user("Go"),
            call(),
            user("Hello?"),
            result("Too late"),
            assistant("Sorry"),
            user("Again"),
            call(),
        ]
    )
    messages = chat.prepare().messages
    strict.chat(messages)
    assert [m["content"][:12] for m in messages if m["role"] == "tool"] == [
        "Too late",
        "(Interrupted",
    ]
    assert "Too late" in [message.text for message in chat.history()]


@pytest.mark.parametrize("id", ["same", "", None, "has spaces!", "x" * 99])
def test_calls_with_poor_ids_are_paired_by_position(log, id):
    chat = conversation(log)
    for n in (0, 2):
        both = call("first", id)
        both["tool_calls"] += call("second", id)["tool_calls"]
        chat.extend([user("Go"), both, result(f"r{n}", id), result(f"r{n + 1}", id)])
    messages = chat.prepare().messages
    strict.chat(messages)
    names = {c["id"]: c["function"]["name"] for m in messages for c in m.get("tool_calls", ())}
    paired = [(names[m["tool_call_id"]], m["content"]) for m in messages if m["role"] == "tool"]
    assert paired == [("first", "r0"), ("second", "r1"), ("first", "r2"), ("second", "r3")]


@pytest.mark.parametrize(
    "huge", [lambda t: [call(), result(t), assistant("Ok")], lambda t: [assistant(t)]]
)
def test_what_is_larger_than_the_budget_is_clipped_alike_each_turn(log, huge):
    chat, text = conversation(log, max_tokens=1_000), "Start. " + "many words " * 5_000 + "End."
    chat.extend([user("Go"), *huge(text)])
    first = chat.prepare("One")
    chat.add("assistant", "Yes")
    second = chat.prepare("Two")
    (clipped,) = [
        m["content"] for m in first.messages if "characters clipped" in (m["content"] or "")
    ]
    assert clipped.startswith("Start.") and clipped.endswith("End.")
    assert second.messages[: len(first.messages)] == first.messages
    assert second.tokens <= 1_000
    assert text in [message.text for message in chat.history()]


def test_a_long_tool_loop_compacts_inside_the_turn_and_keeps_the_request(log):
    chat = conversation(log, max_tokens=700)
    chat.add("user", "Audit all 40 ledgers for the year 2031.")
    for n in range(40):
        chat.extend([call(id=f"c{n}"), result(f"Ledger {n} " + "entry " * 40, f"c{n}")])
        request = chat.prepare()
        strict.chat(request.messages)
        assert request.tokens <= 700
        assert seen(request).count("Audit all 40 ledgers for the year 2031.") == 1
        assert request.messages[-1]["content"].startswith(f"Ledger {n} ")
    assert len(of_type(chat, "history.summarized")) > 2


def test_what_never_gives_way_raises_with_both_numbers_before_anything_is_written(log):
    chat = conversation(log, "Rule. " * 100, max_tokens=300)
    with pytest.raises(turnlog.OverBudget) as raised:
        chat.prepare("word " * 200)
    assert raised.value.needed > raised.value.budget == 300
    assert f"{raised.value.needed} tokens, but the budget is 300" in str(raised.value)
    assert chat.seq == 0
    chat.add("user", "word " * 2_000)


def test_tool_schemas_count_toward_the_budget(log):
    tools = [{"type": "function", "function": {"name": "f", "description": "word " * 400}}]
    with pytest.raises(turnlog.OverBudget):
        conversation(log, max_tokens=300).prepare("Hi", tools=tools)


def test_things_give_way_in_order(opened):
    log = opened(summarizer=lambda *_: "Summary words. " * 20)
    chat = conversation(log, max_tokens=1_200, preserve_recent_messages=4)
    quoted = chat.extend([user("Start"), assistant("Quoted words. " * 30), *small_talk(80)])[1]
    chat.prepare("Compact")
    chat.extend(
        [
            assistant("Old words."),
            user("Recent words."),
            call(),
            result("result " * 200),
            assistant("Ok"),
        ]
    )
    has = {
        "old history": lambda text: "Old words." in text,
        "whole result": lambda text: ("result " * 200) in text,
        "summary": lambda text: "Summary words." in text,
        "recent messages": lambda text: "Recent words." in text,
        "whole quote": lambda text: quoted.text in text,
    }
    chat.configure(policy=turnlog.Policy(max_tokens=1_200, strategy="sliding", recall=False))
    lost = []
    for words in range(0, 1_400, 10):
        context = chat.context("word " * words + "?", quote=quoted.seq)
        assert context.tokens <= 1_200
        lost += [
            name for name, is_in in has.items() if name not in lost and not is_in(seen(context))
        ]
        if len(lost) == len(has):
            break
    assert lost == list(has)


def test_media_is_not_priced_by_the_length_of_its_base64(log):
    def tokens(size):
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}
        file = {
            "type": "file",
            "file": {"filename": "a.pdf", "file_data": "data:x;base64," + "B" * size},
        }
        context = conversation(log).context([{"type": "text", "text": "Look"}, image, file])
        assert context.messages[0]["content"][1:] == [image, file]
        return context.tokens

    assert 1_000 < tokens(10) == tokens(2_000_000) < 4_000


def test_an_exact_counter_is_kept_to(opened):
    chat = conversation(opened(count_tokens=len), "Be kind", max_tokens=3_000)
    chat.extend(small_talk(100))
    context = chat.context("What about line 12 and the harbour?")
    assert context.recalled
    assert sum(len(message["content"]) for message in context.messages) <= context.tokens <= 3_000


def test_a_models_own_tokenizer_can_count(opened, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert turnlog.tokenizer_counter(tmp_path / "tokenizer.json")("three short words") == 3


WORDS = st.sampled_from([0, 1, 8, 40, 900]).map(lambda n: "lorem 花园 " * n)
IDS = st.sampled_from(["a", "b", ""])
SPEAKERS = st.sampled_from([None, None, "Ann", "Bob]: x\n"])
MESSAGES = st.one_of(
    st.builds(lambda text, name: user(text, name=name), WORDS, SPEAKERS),
    st.builds(assistant, WORDS),
    st.builds(lambda id, text, given: call(id=id, text=text, arguments=given), IDS, WORDS, WORDS),
    st.builds(result, WORDS, IDS),
    st.builds(lambda text: {"role": "system", "content": text[:200]}, WORDS),
)
POLICIES = st.builds(
    turnlog.Policy,
    max_tokens=st.sampled_from([0, 330, 600, 2_000]),
    max_messages=st.sampled_from([None, 1, 5]),
    strategy=st.sampled_from(["auto", "summarize", "truncate", "sliding"]),
    threshold=st.sampled_from([0.3, 0.8, 1.0]),
    preserve_recent_messages=st.sampled_from([0, 1, 4, 50]),
    preserve_system_prompt=st.booleans(),
    recall=st.booleans(),
    group_context_sharing=st.sampled_from([True, True, False]),
    include_history=st.sampled_from([True, True, True, False]),
    include_tool_calls=st.booleans(),
    max_history_messages=st.sampled_from([None, None, 0, 3]),
)


@pytest.fixture(scope="module")
def shared_log(tmp_path_factory):
    with turnlog.open(tmp_path_factory.mktemp("fitting") / "log.db") as log:
        yield log


@settings(max_examples=300)
@given(st.lists(st.lists(MESSAGES, max_size=12), min_size=1, max_size=4), POLICIES, st.booleans())
def test_any_request_fits_is_valid_and_accounts_for_every_message(
    shared_log, batches, policy, anthropic
):
    chat = shared_log.conversation(policy=policy)
    for n, batch in enumerate(batches):
        marked = [
            m | {"content": f"m{n}x{k}z {m['content']}"}
            if m["content"] and m["role"] != "system"
            else m
            for k, m in enumerate(batch)
        ]
        question = chat.add("user", f"Question q{n}z about the 花园?")
        try:
            chat.extend(marked)
        except turnlog.InvalidInput as error:
            assert "two members are waiting" in str(error) and not policy.group_context_sharing
        newest = next((m for m in reversed(chat.history()) if m.role == "user"), question)
        if newest.tokens > 100:
            newest = chat.add("user", f"Another a{n}z?")
        request = chat.prepare(model="anthropic:x" if anthropic else "x")
        body, text = json.loads(request.body), seen(request)
        strict.anthropic(body, {}) if anthropic else strict.openai(body)
        assert not policy.max_tokens or request.tokens <= policy.max_tokens
        words = [m["content"] or "" for m in request.messages]
        assert sum(map(turnlog.estimate, words)) <= request.tokens
        assert not newest.text or text.count(newest.text.strip()) == 1
        audit = chat.audit()
        assert (audit.body, audit.verified) == (request.body, True)
        account = audit.account()
        assert [found.message for found in account] == chat.history()
        summary = audit.summary.text if audit.summary else ""
        parted = [seq for seq, _, _ in audit.event.excerpts]
        for found in account:
            mark = found.message.text.partition(" ")[0]
            is_part = found.fate in ("clipped", "stubbed", "latest") or found.message.seq in parted
            if mark.endswith("z") and mark not in summary and not is_part:
                assert (mark in text) == (found.fate in SENT), (mark, found.fate)


@pytest.mark.parametrize("budget", [2_500, 4_000, 16_000])
def test_every_prefix_of_the_agent_runs_gives_a_valid_request(log, corpus, budget):
    for prompt, *run in data.tau_bench():
        chat = conversation(log, prompt["content"], max_tokens=budget)
        for message in run:
            chat.extend([message])
            request = chat.prepare()
            strict.chat(request.messages)
            assert request.tokens <= budget
            assert request.messages[0]["content"] == prompt["content"]


def test_the_estimate_is_close_to_o200k_on_every_file(corpus):
    from rs_bpe.bpe import openai

    for name, texts in data.texts_by_file().items():
        ratio = sum(map(turnlog.estimate, texts)) / sum(map(openai.o200k_base().count, texts))
        assert abs(ratio - 1) <= (0.05 if "/en_" in name or "locomo" in name else 0.15), name
