"""Where one feature meets another."""

import asyncio
import functools
import sys
import threading

import anyio
import pytest

import turnlog
from tests.provider import HANG, calls, is_summary, refuses, says
from tests.talk import assistant, call, result, seen, small_talk, texts, user
from tests.trust.test_erasure import CANARY, holds

APART = turnlog.Policy(group_context_sharing=False)


@pytest.mark.parametrize("how", ["purge the parent", "retract"])
def test_what_a_record_tool_repeated_goes_with_the_original(opened, provider, path, how):
    log = opened(model=provider.model())
    secret = log.conversation("a").extend([user(CANARY), assistant("Noted")])[0]
    fork = log.find("a").fork()
    provider.will(calls(("read_record", {"first": 1})))
    fork.ask("Look", tools=[turnlog.read_record])
    fork.retract(secret.seq) if how == "retract" else log.purge("a")
    assert CANARY not in seen(fork.context("Again")) and fork.search(CANARY) == []
    assert holds(path) == (how == "retract")


def test_a_purge_takes_earlier_wordings_and_a_refusal_that_echoed_them(
    chat, provider, opened, path
):
    provider.will(refuses(400, f"Cannot read {CANARY}"))
    edited = chat.edit(chat.add("user", CANARY).seq, f"{CANARY}!")
    with pytest.raises(turnlog.ProviderError):
        chat.regenerate()
    opened().purge("chat", message=edited.seq)
    assert not holds(path)


def test_a_fork_keeps_its_policy_when_its_parent_is_purged(log):
    log.conversation("a", policy=APART).add("user", "Hi")
    fork = log.find("a").fork()
    log.purge("a")
    assert fork.policy == APART and log.verify().ok


def test_a_fork_of_now_sees_what_its_parent_sees(log):
    chat = log.conversation("a")
    chat.add("user", "Before the clear")
    chat.clear()
    chat.configure(system="New prompt")
    assert chat.fork().context("Hi").messages == chat.context("Hi").messages


def test_a_fork_of_an_old_branch_leaves_out_what_was_retracted_and_is_searched(log):
    chat = log.conversation("a")
    added = chat.extend([user("Zebra"), assistant("Secret"), user("Three")])
    chat.retract(added[1].seq)
    chat.edit(added[0].seq, "Horse")
    assert texts(chat.fork(added[2].seq, id="b").history()) == ["Zebra", "Three"]
    assert [hit.id for hit in log.search("zebra")] == ["b"]


def test_without_sharing_a_reply_is_never_filed_under_the_wrong_member(log):
    chat = log.conversation("a", policy=APART)
    for member in ("ann", "bob"):
        chat.prepare(f"I am {member}", member=member)
    with pytest.raises(turnlog.InvalidInput, match="member="):
        chat.add("assistant", "For one of you")
    chat.add("assistant", "For ann", member="ann")
    chat.add("system", "For everyone")
    text = seen(chat.context("Well?", member="bob"))
    assert "ann" not in text and "For everyone" in text


def test_a_cancelled_task_leaves_no_turn_running(opened, provider):
    log = opened(model=provider.model())
    provider.answer = lambda _: says(HANG)

    async def cancel_after(steps):
        task = asyncio.create_task(log.conversation(f"c{steps}").aask("Hi"))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    for steps in range(1, 6):
        asyncio.run(cancel_after(steps))
        assert [m.status for m in log.conversation(f"c{steps}").history()] in (
            [],
            ["completed", "interrupted"],
        )


@pytest.mark.anyio
async def test_slow_tools_do_not_hold_up_other_calls(opened, provider):
    log, running, release = opened(model=provider.model()), threading.Barrier(46), threading.Event()
    provider.answer = lambda body: (
        calls(("slow", {})) if len(body["messages"]) == 1 else says("Done")
    )
    slow = turnlog.Tool(lambda: (running.wait(30), release.wait(30)), "slow")
    async with anyio.create_task_group() as tasks:
        for n in range(45):
            tasks.start_soon(functools.partial(log.conversation(f"c{n}").aask, "Go", tools=[slow]))
        await anyio.to_thread.run_sync(running.wait, 30)
        assert len(await log.asessions()) == 45
        release.set()


def test_odd_tools_work_or_report_to_the_model(chat, provider):
    def count(step: int, db: str) -> str:
        return f"{db} {step}"

    tools = [
        turnlog.Tool(functools.partial(count, db="main"), "count"),
        turnlog.Tool(lambda: sys.exit(2), "quit"),
    ]
    provider.will(calls(("count", {"step": 2}), ("quit", {})))
    chat.ask("Go", tools=tools)
    assert [m["content"] for m in provider.requests[1]["messages"][2:]] == [
        "main 2",
        "RuntimeError: it called sys.exit(2)",
    ]


def test_the_summarisers_request_fits_a_small_budget(opened, provider):
    provider.summaries.extend([says("word " * 180)] * 30)
    chat = opened(model=provider.model(), policy=turnlog.Policy(max_tokens=500)).conversation("a")
    for message in small_talk(30):
        chat.ask(message["content"])
    assert any(map(is_summary, provider.requests))
    assert max(request.tokens for request in chat.requests()) <= 500


def test_prepare_display_names_and_suggestions_are_moderated(opened, provider):
    chat = opened(
        model=provider.model(), moderator=turnlog.WordListModerator(["banned"])
    ).conversation("a")
    with pytest.raises(turnlog.Rejected):
        chat.prepare("banned")
    assert chat.ask("Hi", speaker="Banned").status == "rejected"
    assert chat.ask("Hi", suggester=lambda _: ["banned?", "Fine?"]).suggestions == ("Fine?",)
    assert "anned" not in provider.last_text


def test_a_slow_suggester_does_not_cost_the_reply(chat):
    async def never(_):
        await anyio.sleep_forever()

    assert chat.ask("Hi", suggester=never, timeout=4).status == "completed"


def test_a_retry_of_the_last_round_gets_its_reply_and_starts_nothing(opened, provider):
    bot = turnlog.Bot(
        opened(model=provider.model(), policy=turnlog.Policy(auto_end=True, max_rounds=1))
    )
    first, again = (bot.receive("Hi", user="张" * 70, key="k") for _ in range(2))
    assert (again.message, len(provider.received)) == (first.message, 1)


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["retract", "close"])
async def test_retracting_its_question_or_closing_the_log_interrupts_a_turn(opened, provider, how):
    log = opened(model=provider.model())
    provider.will(says("So far", HANG))
    async with log.conversation("a").send("Hi") as turn:
        async for update in turn:
            if update.type == "text":
                await (log.aclose() if how == "close" else log.find("a").aretract(turn.seq - 1))
    assert opened().find("a").history()[-1].status == "interrupted"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda chat: chat.ask("Hi", timeout="1"), "timeout must be a number"),
        (lambda chat: chat.ask("Hi", moderator=["bad"]), "moderator must be a function"),
        (lambda chat: chat.ask("Hi", system="Be kind"), "set by `conversation`"),
        (lambda chat: chat.ask("Hi", quote=chat.history()[0]), "pass its .seq"),
        (lambda chat: chat.configure(policy={}), "must be a turnlog.Policy"),
        (lambda chat: chat.fork("3"), "whole number"),
        (lambda chat: chat.history(-1), "whole number"),
        (lambda chat: chat.edit(2, " "), "empty"),
    ],
)
def test_a_mistaken_argument_is_named_and_writes_nothing(chat, mistake, message):
    seq = chat.add("user", "Hi").seq
    with pytest.raises(turnlog.InvalidInput, match=message):
        mistake(chat)
    assert chat.seq == seq


def test_a_message_too_long_for_the_room_left_is_clipped_and_not_lost(opened):
    log = opened(policy=turnlog.Policy(max_tokens=2_000), summarizer=lambda *_: "They talked.")
    chat = log.conversation("a", system="Rule. " * 400)
    chat.extend([*small_talk(41), assistant("Essay " + "word " * 1_500)])
    text = seen(chat.prepare("Make it shorter"))
    assert "Essay word" in text and "characters clipped" in text and "They talked." in text
    chat.extend([call(arguments='{"text": "%s"}' % ("word " * 1_500)), result("Saved")])
    assert chat.prepare().messages[-1]["content"] == "Saved"


@pytest.mark.anyio
async def test_a_users_purge_takes_the_reply_that_is_being_written_to_them(opened, provider, path):
    log = opened(model=provider.model())
    provider.will(says(f"Hello {CANARY}", HANG))
    async with log.conversation("group").send("Hi", member="ann") as turn:
        async for update in turn:
            if update.type == "text":
                await log.apurge(user="ann")
    assert not holds(path) and log.verify().ok


def test_a_new_policy_forgets_a_learned_limit(chat, provider):
    chat.extend(small_talk(40))
    provider.will(refuses(400, "prompt is too long: 1000 tokens > 600 maximum"))
    chat.ask("Hi")
    assert chat.context().budget < 600
    chat.configure(policy=turnlog.Policy(max_tokens=8_000))
    assert chat.context().budget == 8_000


@pytest.mark.anyio
async def test_a_turn_that_was_not_entered_says_so(chat):
    with pytest.raises(turnlog.InvalidInput, match="async with"):
        await anext(aiter(chat.send("Hi")))
