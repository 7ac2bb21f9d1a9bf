import itertools
import json
import subprocess
import sys
from threading import Event

import anyio
import pytest

import turnlog
from tests.provider import HANG, RESET, Raw, refuses, says
from tests.talk import assistant, kinds, of_type, small_talk, texts, user

pytestmark = pytest.mark.anyio


async def updates_of(turn):
    async with turn:
        return [update async for update in turn]


async def test_a_turn_streams_and_records_its_reply_with_usage(chat, provider):
    provider.will(says("Hel", "lo", reasoning="Hmm", usage=(12, 2, 8)))
    updates = await updates_of(chat.send("Hi"))
    assert [(update.type, update.text) for update in updates] == [
        *[("begin", ""), ("reasoning", "Hmm"), ("text", "Hel"), ("text", "lo"), ("completed", "")]
    ]
    assert chat.history() == [updates[0].message, reply := updates[-1].message]
    assert (reply.content, reply.usage) == ("Hello", turnlog.Usage(input=12, output=2, cached=8))
    assert provider.requests[0]["stream_options"] == {"include_usage": True}


async def test_ask_works_inside_a_running_loop_and_reasoning_can_be_kept(chat, provider):
    provider.will(says("Hello", reasoning="Hmm"))
    assert chat.ask("Hi", keep_reasoning=True).parts[0] == turnlog.Reasoning(text="Hmm")
    await chat.aask("Again")
    assert "Hmm" not in provider.last_text


def test_a_turn_runs_on_trio(chat):
    assert anyio.run(chat.aask, "Hi", backend="trio").status == "completed"


def test_a_program_that_never_closes_its_log_still_exits(provider, path):
    code = f"import turnlog; print(turnlog.open({path!r}, model=turnlog.find_model('openai:x', "
    code += f"base_url={provider.url!r})).conversation().ask('Hi').text)"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"Reply 1.\n"


def test_with_no_model_or_no_text_nothing_is_written(log, chat):
    with pytest.raises(turnlog.NoModel):
        log.conversation("a").ask("Hi")
    with pytest.raises(turnlog.InvalidInput, match="empty"):
        chat.ask("  ")
    with pytest.raises(turnlog.OverBudget):
        chat.ask("word " * 30_000)
    assert log.verify().events == 0


@pytest.mark.parametrize("by", ["itself", "another log", "break", "cancel"])
async def test_an_interrupt_cancels_the_stream_and_keeps_the_text(opened, store, provider, by):
    chat = opened(store, model=provider.model()).conversation("a")
    provider.will(says("So far", HANG, "never"))
    with anyio.CancelScope() as scope:
        async with chat.send("Hi") as turn:
            async for update in turn:
                if update.type != "text":
                    continue
                assert chat.history()[-1].status == "streaming"
                if by == "break":
                    break
                if by == "cancel":
                    scope.cancel()
                else:
                    assert (chat if by == "itself" else opened(store).find("a")).interrupt()
    assert provider.hung_up.wait(10)
    assert (turn.reply.text, turn.reply.status) == ("So far", "interrupted")
    assert chat.history()[-1] == turn.reply
    assert kinds(chat).count("turn.interrupted") == 1
    assert not chat.interrupt()
    await chat.aask("Go on")
    assert provider.requests[-1]["messages"] == [user("Hi"), assistant("So far"), user("Go on")]


async def test_leaving_without_reading_waits_for_the_reply(chat):
    async with chat.send("Hi") as turn:
        pass
    assert turn.reply.status == "completed"


def endless(text):
    event = b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"content": text}}]}).encode()
    return Raw(itertools.repeat(event))


def dripping():
    pause = Event()
    while not pause.wait(0.02):
        yield b": still here\n\n"


@pytest.mark.parametrize("reply", [says("So far", HANG), Raw(dripping())])
def test_a_provider_that_hangs_or_drips_meets_the_deadline(chat, provider, reply):
    provider.will(reply)
    timed_out = chat.ask("Hi", timeout=2.5)
    assert (timed_out.status, timed_out.text) == ("timeout", "So far" * hasattr(reply, "chunks"))


def test_a_stream_without_end_is_cut_at_the_limit(chat, provider):
    provider.will(endless("x" * 100_000))
    with pytest.raises(turnlog.ProviderError, match="limit of 4,194,304"):
        chat.ask("Hi")
    assert chat.history()[-1].status == "failed"


@pytest.mark.parametrize("reply", [says("So far", RESET), says("So far", finish=None)])
def test_a_broken_stream_fails_with_its_text_and_no_error_enters_the_context(chat, provider, reply):
    provider.will(reply)
    with pytest.raises(turnlog.ProviderError) as raised:
        chat.ask("Hi")
    failed = chat.history()[-1]
    assert (failed, failed.status, failed.text) == (raised.value.reply, "failed", "So far")
    assert (failed.error, len(provider.received)) == (str(raised.value), 1)
    assert chat.context().messages == [user("Hi"), assistant("So far")]


def test_a_reply_cut_by_its_length_limit_is_completed_with_that_reason(chat, provider):
    provider.will(says("Cut", finish="length"))
    reply = chat.ask("Hi")
    assert (reply.status, reply.reason) == ("completed", "length")


@pytest.mark.parametrize(
    "failure", [*(refuses(n, "Later", retry_after="0") for n in (408, 409, 429, 503)), RESET]
)
async def test_a_passing_failure_is_retried_with_the_same_bytes(chat, provider, failure):
    provider.will(failure, "Hello")
    updates = await updates_of(chat.send("Hi"))
    assert [update.type for update in updates] == ["begin", "notice", "text", "completed"]
    assert provider.received == [chat.audit(1).body] * 2


@pytest.mark.parametrize(
    ("failure", "tries"),
    [
        (refuses(400, "No"), 1),
        (refuses(429, "No", retry_after="999"), 1),
        (refuses(500, "No", retry_after="0"), 3),
    ],
)
async def test_retries_are_bounded_by_count_and_by_the_deadline(chat, provider, failure, tries):
    provider.will(*[failure] * 5)
    ending = (await updates_of(chat.send("Hi")))[-1]
    assert (ending.type, len(provider.received)) == ("failed", tries)
    assert chat.context("Again").messages == [user("Hi\n\nAgain")]


def test_too_long_compacts_harder_and_remembers_the_limit(opened, provider):
    def within_limit(body):
        tokens = 2 * turnlog.estimate(json.dumps(body))
        message = f"prompt is too long: {tokens} tokens > 3000 maximum"
        return refuses(400, message) if tokens > 3_000 else says("Fits")

    provider.answer = within_limit
    chat = opened(model=provider.model()).conversation("a")
    chat.extend(small_talk(200))
    assert chat.ask("Hi").text == "Fits"
    later = opened(model=provider.model()).conversation("a")
    later.extend(small_talk(200))
    later.ask("Again")
    assert len(of_type(chat, "limit.learned")) == 1


def test_too_long_for_the_question_alone_fails_and_learns_nothing(chat, provider):
    provider.answer = lambda _: refuses(400, "prompt is too long: 900 tokens > 500 maximum")
    with pytest.raises(turnlog.ContextTooLong):
        chat.ask("word " * 800)
    assert "limit.learned" not in kinds(chat)


def test_the_estimate_is_corrected_by_the_providers_count(chat, provider):
    chat.extend(small_talk(20))
    provider.will(says("Ok", usage=(2 * chat.context("Hi").tokens, 1)))
    chat.ask("Hi")
    context = chat.context()
    assert context.tokens == 2 * context.estimate


async def test_messages_sent_at_once_are_answered_in_order(opened, store, provider):
    provider.answer = lambda body: says("Re: " + body["messages"][-1]["content"])
    log, other = (opened(store, model=provider.model()) for _ in range(2))
    chats = [log.conversation("a") for _ in range(8)]
    async with anyio.create_task_group() as tasks:
        for n, chat in enumerate(chats):
            tasks.start_soon(chat.aask, str(n))
        tasks.start_soon(other.conversation("a").aask, "elsewhere")
    said = texts(log.find("a").history())
    assert said[1::2] == [f"Re: {text}" for text in said[::2]]
    assert [text for text in said[::2] if text != "elsewhere"] == list("01234567")


def test_a_retried_turn_runs_once(chat, provider):
    assert chat.ask("Hi", key="k") == chat.ask("Hi", key="k")
    assert (len(provider.received), len(chat.history())) == (1, 2)


def test_regenerate_and_edit_answer_again_from_the_question(chat, provider):
    first = chat.ask("One")
    chat.ask("Two")
    assert chat.regenerate().text == "Reply 3."
    assert provider.received[2] == provider.received[1]
    chat.regenerate(first.seq)
    assert texts(chat.history()) == ["One", "Reply 4."]
    chat.edit(chat.history()[0].seq, "Uno")
    chat.regenerate()
    assert texts(chat.history()) == ["Uno", "Reply 5."]


@pytest.mark.parametrize("command", ["delete", "end"])
async def test_closing_a_conversation_stops_its_turn(opened, chat, provider, command):
    provider.will(says("So far", HANG))
    async with chat.send("Hi") as turn:
        async for update in turn:
            if update.type == "text":
                await getattr(opened().find("chat"), f"a{command}")()
    assert (update.type, update.message.text) == ("interrupted", "So far")
    assert kinds(opened().find("chat", deleted=True))[-1].startswith(f"conversation.{command}")


def test_a_key_goes_only_to_its_own_provider_and_never_into_the_log(
    opened, provider, monkeypatch, path
):
    for name in ("OPENAI", "ANTHROPIC", "DEEPSEEK", "OLLAMA"):
        monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
    for name in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{name}_API_KEY", f"sk-{name}-secret")
    with turnlog.open(path) as log:
        chat = log.conversation("a")
        for name in ("openai:x", "anthropic:x", "deepseek:x", "ollama:x"):
            chat.ask("Hi", model=name)
        chat.ask("Hi", model=turnlog.find_model("openai:x", base_url=provider.url))
        provider.will(refuses(401, "Incorrect key: sk-OPENAI-secret"))
        with pytest.raises(
            turnlog.ProviderError, match=r"Incorrect key: \*\*\* \(check OPENAI_API_KEY"
        ):
            chat.ask("Hi", model="openai:x")
    keys = [headers["authorization"] or headers["x-api-key"] for headers in provider.headers[:5]]
    assert keys == ["Bearer sk-OPENAI-secret", "sk-ANTHROPIC-secret", None, None, None]
    with open(path, "rb") as file:
        assert b"-secret" not in file.read()


def test_usage_is_summed_by_model_and_user(opened, store, provider):
    log = opened(store, model=provider.model())
    provider.will(says("A", usage=(100, 5, 50)), says("B", usage=(100, 7, 0)), refuses(400, "No"))
    log.conversation("a", user="ann").ask("Hi")
    log.conversation("b", user="bob").ask("Hi")
    with pytest.raises(turnlog.ProviderError):
        log.conversation("b").ask("Hi")
    ann, bob = log.usage(["user"])
    assert (ann.user, ann.input, ann.cached_share, bob.calls, bob.failures) == (
        "ann",
        100,
        0.5,
        2,
        1,
    )
    assert [(row.model, row.output) for row in log.usage(["day", "model"])] == [("openai:test", 12)]
    log.find("b").delete()
    assert [(row.user, row.output) for row in log.usage(["user"])] == [("ann", 5), ("bob", 7)]
    log.purge(user="bob")
    for _ in ("as it was kept up", "and rebuilt"):
        assert {(row.user, row.output) for row in log.usage(["user"])} == {("ann", 5), (None, 7)}
        log.rebuild()
