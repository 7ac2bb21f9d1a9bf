"""A failure does no lasting harm."""

import json
import threading
import time
from contextlib import suppress

import pytest

import turnlog
from tests import strict
from tests.provider import HANG, Raw, calls, is_summary, refuses, says
from tests.talk import assistant, kinds, of_type, small_talk, texts, user
from tests.turn.test_tools import add
from tests.turn.test_wire_formats import every_format, is_audited
from turnlog.engine.turn import steps

FILTER = "The request was rejected because it was considered high risk"
UNKNOWN = "Error 7"


def tokens_in(body):
    history = body.get("messages") or body["input"]
    said = (word for word in strict.words(history) if " " in word)
    return sum(turnlog.estimate(word) + 4 for word in said)


def refusing(word, wording, status=400):
    return lambda body: word in json.dumps(body) and refuses(status, wording)


def limited_to(tokens, wording):
    return lambda body: tokens_in(body) > tokens and refuses(400, wording)


def fates(chat):
    return {found.message.text: found.fate for found in chat.audit().account()}


@pytest.mark.parametrize(
    ("failure", "requests"),
    [
        (refuses(429, "Too many tokens per minute for this key.", retry_after_ms="1"), 2),
        (refuses(429, "Limit 30000, Used 29000, Requested 2000 (TPM)", retry_after="0"), 2),
        (refuses(400, "Too many tokens: throttled, please wait", retry_after="0"), 2),
        (refuses(400, "Try later", x_should_retry="true", retry_after="0"), 2),
        (refuses(503, "Down", x_should_retry="false"), 1),
        (refuses(429, "This would exceed your monthly spend limit."), 1),
        (refuses(429, "insufficient_quota"), 1),
        (refuses(429, "Slow down", retry_after="1800"), 1),
        (refuses(400, "unsupported_parameter: temperature"), 1),
    ],
)
def test_only_what_may_pass_is_sent_again_and_nothing_is_learned(chat, provider, failure, requests):
    chat.extend(small_talk(40))
    provider.will(failure)
    try:
        chat.ask("Go on")
    except turnlog.ProviderError:
        assert requests == 1
    assert provider.received == provider.received[:1] * requests
    assert not {"limit.learned", "messages.withheld", "history.summarized"} & set(kinds(chat))


@every_format
@pytest.mark.parametrize(
    "wording", ["maximum context length is 1500 tokens", "Prompt is too long", "Prompt 超长"]
)
def test_too_long_in_any_words_is_found_out_and_remembered(opened, provider, format, wording):
    provider.rule = limited_to(1_500, wording)
    chat = opened(model=provider.model(f"{format}:m")).conversation("c")
    chat.extend(small_talk(150))
    for n in range(30):
        chat.extend(small_talk(4))
        assert chat.ask(f"Question {n}").status == "completed"
    replies = [request for request in chat.requests() if request.purpose == "reply"]
    assert len(replies) <= 40 and max(request.tokens for request in replies[-10:]) > 700
    assert "messages.withheld" not in kinds(chat) and chat.summaries()


def test_a_limit_is_for_one_model_and_lapses(chat, provider):
    chat.extend(small_talk(150))
    provider.will(refuses(400, "maximum context length is 1500 tokens"))
    chat.ask("Go on")
    assert chat.context().budget < 1_500
    assert chat.prepare("Another", model="other").event.budget == 16_000
    for _ in range(16):
        chat.ask("Go on")
    assert chat.context().budget == 16_000


@pytest.mark.parametrize("wording", ["Prompt is too long", UNKNOWN])
@pytest.mark.parametrize("times", [1, 2, 20])
def test_a_refusal_that_passes_leaves_the_whole_history_and_budget(chat, provider, wording, times):
    chat.extend(small_talk(100))
    provider.will(*[refuses(400, wording)] * times)
    try:
        chat.ask("First")
    except turnlog.ProviderError:
        provider.script.clear()
    chat.ask("Second")
    assert chat.audit().event.budget == 16_000
    assert set(fates(chat).values()) <= {"verbatim", "empty"}


def test_a_question_that_is_too_long_for_the_model_costs_no_history(chat, provider):
    provider.rule = limited_to(1_500, "maximum context length is 1500 tokens")
    chat.extend(small_talk(10))
    with pytest.raises(turnlog.ContextTooLong):
        chat.ask("word " * 3_000)
    assert len(provider.received) == 1 and not chat.summaries()
    assert chat.ask("Hello?").status == "completed"


@every_format
@pytest.mark.parametrize("wording", [FILTER, UNKNOWN])
def test_one_refused_message_does_not_silence_a_group(opened, provider, format, wording):
    provider.rule = refusing("FLAGGED", wording)
    bot = turnlog.Bot(opened(model=provider.model(f"{format}:m")))
    for n in range(6):
        chat = bot.receive(f"Hello {n}", user=str(n), group="club").conversation
    with pytest.raises(turnlog.ProviderError):
        bot.receive("A FLAGGED topic", user="x", group="club")
    for n in range(3):
        sent = len(provider.received)
        assert bot.receive(f"Sum {n}?", user=str(n), group="club").message.status == "completed"
        assert len(provider.received) == sent + 1 or (n, wording) == (0, UNKNOWN)

    left_out = {text: fate for text, fate in fates(chat).items() if text and fate != "verbatim"}
    assert left_out == {"A FLAGGED topic": "withheld"}
    assert "A FLAGGED topic" in texts(chat.history()) and not provider.refused


@pytest.mark.parametrize("wording", [FILTER, UNKNOWN])
@pytest.mark.parametrize("role", [user, assistant])
def test_an_old_message_that_is_refused_is_found_and_stays_out(opened, provider, wording, role):
    provider.rule = refusing("FLAGGED", wording)
    log = opened(model=provider.model(), policy=turnlog.Policy(max_tokens=2_000))
    chat = log.conversation("c")
    _, poison, *_ = chat.extend([user("Hi"), role("A FLAGGED zebra"), *small_talk(30)])
    chat.pin(poison.seq)
    assert chat.ask("Go on").status == "completed"
    assert [event.messages for event in of_type(chat, "messages.withheld")] == [(poison.seq,)]

    provider.received.clear()
    chat.extend(small_talk(40))
    chat.ask("What of the zebra?", quote=poison.seq)
    assert chat.summaries() and not any(b"FLAGGED" in body for body in provider.received)
    assert log.verify().ok


def test_a_summary_that_is_refused_is_void(opened, provider):
    chat = opened(model=provider.model(), policy=turnlog.Policy(max_tokens=900)).conversation("c")
    chat.extend(small_talk(30))
    provider.rule = refusing("FLAGGED", FILTER)
    provider.summaries.append(says("A FLAGGED summary"))
    assert [chat.ask("Go on").status for _ in range(2)] == ["completed"] * 2
    assert b"FLAGGED" not in provider.received[-1]


def test_a_refused_result_leaves_a_placeholder_beside_its_call(chat, provider):
    def fetch() -> str:
        return "A FLAGGED page"

    provider.rule = refusing("FLAGGED", UNKNOWN)
    provider.will(calls(("fetch", {}), ("add", {"a": 1})))
    assert chat.ask("Fetch", tools=[fetch, add]).status == "completed"
    results = [m["content"] for m in provider.requests[-1]["messages"] if m["role"] == "tool"]
    assert results == ["(Withheld, because the provider refused it.)", '{"sum":2}']


def test_a_question_that_is_accepted_after_all_is_sent_again(chat, provider):
    provider.will(refuses(400, FILTER))
    with pytest.raises(turnlog.ProviderError):
        chat.ask("Is this allowed?")
    chat.regenerate()
    chat.ask("Thanks")
    assert fates(chat)["Is this allowed?"] == "verbatim"


@every_format
def test_arguments_that_were_cut_off_go_back_as_valid_json(opened, provider, format):
    chat = opened(model=provider.model(f"{format}:m")).conversation("c")
    provider.will(calls(("add", '{"a": "buy \\"mil'), ("no.such tool", "[1]")))
    assert [chat.ask("Go", tools=[add]).status for _ in range(2)] == ["completed"] * 2
    assert 'buy \\\\\\"mil' in provider.last_text or 'buy \\"mil' in provider.last_text
    assert not provider.refused and is_audited(chat, provider)


@every_format
@pytest.mark.parametrize("said", [[], ["I cannot"]])
def test_a_filtered_reply_has_its_own_ending_and_runs_no_call(opened, provider, format, said):
    chat = opened(model=provider.model(f"{format}:m")).conversation("c")
    filtered = says(*said, calls=[("add", {"a": 1})], finish="content_filter")
    provider.rule = lambda body: "FLAGGED" in json.dumps(body) and filtered
    chat.ask("Hello")
    reply = chat.ask("A FLAGGED topic", tools=[add])
    assert (reply.status, reply.content) == ("refused", "".join(said) or steps.Steps().refusal)
    assert chat.ask("Another").status == "completed"
    assert [message.role for message in chat.history()] == ["user", "assistant"] * 3
    assert fates(chat)["A FLAGGED topic"] == "withheld"


@pytest.mark.parametrize("said", [[], ["Well"]])
def test_an_old_message_that_gets_every_reply_filtered_is_found(chat, provider, said):
    filtered = says(*said, finish="content_filter")
    provider.rule = lambda body: "FLAGGED" in json.dumps(body) and filtered
    chat.extend([user("A FLAGGED topic"), *small_talk(9, start=1)])
    endings = [chat.ask(f"Innocent {n}").status for n in range(3)]
    assert endings == ["refused", "refused" if said else "completed", "completed"]
    assert all(f"Innocent {n}" in provider.last_text for n in range(3))


def test_a_stricter_provider_costs_only_what_it_refuses(chat, provider):
    chat.ask("A FLAGGED topic")
    provider.rule = refusing("FLAGGED", FILTER)
    assert chat.ask("My order is 4711", model=provider.model("openai:strict")).status == "completed"
    assert "4711" in provider.last_text


def test_a_provider_that_fails_every_other_time_costs_no_message(chat, provider):
    provider.rule = lambda _: len(provider.received) % 2 and refuses(400, UNKNOWN)
    chat.extend(small_talk(40))
    for _ in range(5):
        with suppress(turnlog.ProviderError):
            chat.ask("Go on")
    assert "messages.withheld" not in kinds(chat)


@pytest.mark.parametrize(
    ("status", "wording"),
    [
        (403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO"),
        (500, "input new_sensitive (1026)"),
        (400, "Cannot take 'FLAGGED: my credit balance, API key and rate limit'"),
    ],
)
def test_a_refusal_is_known_under_other_statuses_and_echoes(chat, provider, status, wording):
    provider.rule = refusing("FLAGGED", wording, status)
    with pytest.raises(turnlog.ProviderError):
        chat.ask("FLAGGED", retries=0)
    assert chat.ask("Hello", retries=0).status == "completed"


@pytest.mark.parametrize("clears", [False, True])
def test_a_tokenizer_that_is_thrifty_with_chinese_has_dropped_nothing(chat, provider, clears):
    def count(body):
        said = [message["content"] for message in body["messages"]]
        tokens = sum((1.1 if text.isascii() else 0.45) * turnlog.estimate(text) for text in said)
        return says("Fine.", usage=(int(tokens), 1))

    provider.rule = count
    chat.extend(small_talk(60))
    chat.ask("Go on")
    if clears:
        chat.clear()
    chat.ask("花园里的玫瑰今年开得特别早，邻居们都来看。" * 200)
    assert "limit.learned" not in kinds(chat)


def test_a_refusal_that_your_own_client_got_is_kept_out_too(chat):
    chat.prepare("A FLAGGED topic")
    choice = {"message": {"refusal": "No."}, "finish_reason": "stop"}
    assert chat.add_reply({"choices": [choice]}).status == "refused"
    assert chat.prepare("Another").messages == [user("Another")]


def dropping_silently(context):
    def answer(body):
        return None if is_summary(body) else says("Fine.", usage=(min(tokens_in(body), context), 1))

    return answer


def test_a_server_that_drops_old_messages_is_noticed_shown_and_fitted(chat, provider, cli, path):
    provider.rule = dropping_silently(1_000)
    chat.extend(small_talk(110))
    chat.ask("Go on")

    audit = chat.audit()
    found = [accounted.fate for accounted in audit.account()]
    assert audit.tokens_read == 1_000 and found == sorted(found)
    assert 30 < found.count("verbatim") < 50 and found.count("unread") > 60
    assert "read only 1,000 tokens" in cli("audit", chat.id, "1", "--db", path).out
    for _ in range(30):
        chat.ask("And what else is there to say about all of that?")
        assert tokens_in(provider.requests[-1]) <= 1_000 and chat.audit().tokens_read is None


def test_a_history_that_slowly_outgrows_such_a_server_is_noticed(chat, provider):
    provider.rule = dropping_silently(2_000)
    for n in range(40):
        chat.extend(small_talk(4, start=4 * n))
        chat.ask("And then?")
    assert max(map(tokens_in, provider.requests)) < 3_000
    assert len(of_type(chat, "limit.learned")) == 1


def test_a_low_count_that_our_estimate_explains_is_no_limit(chat, provider):
    provider.will(says("Fine.", usage=(900, 1)))
    chat.extend([*small_talk(30), user(("-" * 80 + "\n") * 60), assistant("A table")])
    chat.ask("Go on")
    assert "limit.learned" not in kinds(chat)


def test_calibration_never_locks_a_conversation(opened, provider):
    log = opened(model=provider.model(), policy=turnlog.Policy(max_tokens=2_000))
    chat = log.conversation("c", system="Be very kind to all. " * 150)
    provider.will(says("One", usage=(3_400, 1)), says("Two", usage=(950, 1)))
    assert [chat.ask("Hi").status for _ in range(3)] == ["completed"] * 3
    assert all(request.tokens <= 2_000 for request in chat.requests())


def thinking_for(tokens):
    def answer(body):
        cap = body.get("max_tokens") or body.get("max_output_tokens") or tokens + 1
        return cap <= tokens and says(reasoning="Hmm.", finish="length", usage=(10, cap))

    return answer


def test_a_reply_gets_room_to_think_unless_the_limit_is_the_users(opened, provider):
    provider.rule = thinking_for(6_000)
    log = opened()
    chat = log.conversation("c")
    for model, requests in (("anthropic:claude-opus-5", 1), ("anthropic:other", 2)):
        provider.received.clear()
        assert chat.ask("Hi", model=provider.model(model)).text
        assert len(provider.received) == requests
    with pytest.raises(turnlog.TurnFailed, match="max_tokens") as raised:
        chat.ask("Hi", model=provider.model("anthropic:other"), params={"max_tokens": 100})
    assert (raised.value.reply.status, raised.value.reply.usage.output) == ("failed", 100)


@pytest.fixture
def short_silence(monkeypatch):
    monkeypatch.setattr(steps, "LONGEST_SILENCE_SECONDS", 1)


def test_a_reply_that_keeps_coming_outlasts_the_silence(chat, provider, short_silence):
    def slowly():
        for _ in range(15):
            time.sleep(0.1)
            yield b": still thinking\n\n"
        yield b'data: {"choices":[{"delta":{"content":"Done"},"finish_reason":"stop"}]}\n\n'

    provider.will(Raw(slowly()))
    assert chat.ask("Hi").text == "Done"


def test_a_silent_provider_or_tool_times_out(chat, provider, short_silence):
    released = threading.Event()

    def wait() -> bool:
        return released.wait(30)

    provider.will(says("So far", HANG), calls(("wait", {})))
    stalled, stuck = chat.ask("Hi"), chat.ask("Wait", tools=[wait])
    released.set()
    assert (stalled.status, stalled.text, stuck.status) == ("timeout", "So far", "timeout")


def test_a_timeout_that_is_given_is_the_only_limit(chat, provider, short_silence):
    provider.will(says(late := threading.Event(), "Done"))
    threading.Timer(1.3, late.set).start()
    assert chat.ask("Hi", timeout=30).text == "Done"
