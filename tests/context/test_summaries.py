from itertools import pairwise
from threading import Event

import pytest

import turnlog
from tests.provider import is_summary, refuses, says
from tests.talk import assistant, kinds, of_type, seen, small_talk, texts, user

POLICY = turnlog.Policy(max_tokens=800, recall=False)


def talk(chat, turns, start=0):
    for n in range(start, start + turns):
        question, reply = small_talk(2, 2 * n)
        request = chat.prepare(question["content"])
        chat.add(**reply)
    return request


def test_each_summary_takes_in_the_last_and_starts_where_it_ended(opened):
    read = []

    def summarize(previous, messages, tokens):
        read.append((previous, messages))
        return f"Summary {len(read)}"

    chat = opened(policy=POLICY, summarizer=summarize).conversation("a", system="Be kind")
    request = talk(chat, 100)
    assert len(read) >= 10
    assert [previous for previous, _ in read] == [
        "",
        *(f"Summary {n}" for n in range(1, len(read))),
    ]
    summarized = [message for _, messages in read for message in messages]
    assert summarized == chat.history()[: len(summarized)]
    assert request.messages[0]["content"] == "Be kind"
    assert f"Summary {len(read)}\n" in request.messages[1]["content"]
    assert all(text in seen(request) for text in texts(chat.history()[len(summarized) : -1]))


def test_history_leaves_in_blocks_so_that_the_prefix_is_stable(opened):
    chat = opened(policy=turnlog.Policy(max_tokens=3_000)).conversation("a")
    sent = [talk(chat, 1, n).messages for n in range(150)]
    broken = sum(new[: len(old) - 1] != old[:-1] for old, new in pairwise(sent))
    assert 0 < broken == len(chat.summaries()) < 10


def test_with_no_model_the_summary_keeps_names_numbers_and_decisions(opened):
    chat = opened(policy=POLICY).conversation("a")
    chat.extend(
        [
            user("Hi. My name is Noor and my order is AX-7731."),
            assistant("好的。我们决定周五发货。"),
        ]
    )
    request = talk(chat, 60)
    assert len(chat.summaries()) > 3
    assert "Noor" in seen(request) and "AX-7731" in seen(request) and "周五发货" in seen(request)
    assert all(turnlog.estimate(summary.text) <= 160 for summary in chat.summaries())


def test_a_preview_calls_no_model_and_writes_no_event(opened, provider):
    chat = opened(policy=POLICY, model=provider.model()).conversation("a")
    chat.extend(small_talk(2_000))
    seq, context = chat.seq, chat.context("Next")
    assert "<summary" in seen(context) and context.tokens <= 800
    assert (chat.seq, provider.received) == (seq, [])


def test_the_system_prompt_never_reaches_the_summariser(opened, provider):
    chat = opened(policy=POLICY, model=provider.model()).conversation(
        "a", system="SECRET RULE. " * 60
    )
    chat.extend(small_talk(20))
    chat.ask("Next")
    *summaries, reply = provider.requests
    assert summaries and "SECRET" not in str(summaries)
    assert reply["messages"][0]["content"] == chat.system


def test_a_backlog_takes_a_bounded_number_of_calls_and_stays_recallable(opened, provider):
    chat = opened(policy=turnlog.Policy(max_tokens=800), model=provider.model()).conversation("a")
    chat.extend([user("The vault code is 9912."), assistant("Noted."), *small_talk(3_000)])
    chat.ask("What is the vault code?")
    assert 1 <= sum(map(is_summary, provider.requests)) <= 8
    assert "9912" in provider.last_text
    assert chat.audit().account()[100].fate == "truncated"


def test_one_call_reads_at_most_its_window(opened):
    sizes = []
    policy = turnlog.Policy(max_tokens=800, summary_window_messages=5)
    log = opened(policy=policy, summarizer=lambda _, messages, __: str(sizes.append(len(messages))))
    talk(log.conversation("a"), 15)
    assert max(sizes) == 5 < sum(sizes)


@pytest.mark.parametrize(
    "failure",
    [
        refuses(400, "No"),
        says(),
        says("Half a summ", finish="length"),
        says("Broken", finish=None),
        says("word " * 2_000),
    ],
)
def test_a_failed_summary_is_recorded_and_the_turn_goes_on(opened, provider, failure):
    chat = opened(policy=POLICY, model=provider.model()).conversation("a")
    chat.extend(small_talk(26))
    provider.summaries.append(failure)
    assert chat.ask("Next").status == "completed"
    assert "<summary" not in provider.last_text
    assert {"summary.failed", "history.truncated"} <= set(kinds(chat))
    chat.extend(small_talk(16, 26))
    chat.ask("And again")
    assert chat.summaries()[-1].covers[0][0] == 1  # what was truncated is taken in after all


def test_summarize_never_truncates_and_tries_again(opened):
    def broken(*_):
        raise RuntimeError("down")

    chat = opened(
        policy=turnlog.Policy(max_tokens=800, strategy="summarize"), summarizer=broken
    ).conversation("a")
    assert talk(chat, 30).tokens <= 800
    assert "history.truncated" not in kinds(chat)
    assert of_type(chat, "summary.failed")[-1].error == "RuntimeError: down"


def test_a_span_that_the_summariser_cannot_read_is_split(opened, provider):
    chat = opened(policy=POLICY, model=provider.model()).conversation("a")
    chat.extend(small_talk(26))
    provider.summaries.append(refuses(400, "This model's maximum context length is 300 tokens"))
    chat.ask("Next")
    too_long, *smaller = [len(str(body)) for body in provider.requests if is_summary(body)]
    assert len(smaller) > 1 and max(smaller) < too_long
    assert "history.truncated" not in kinds(chat)


def test_a_summariser_that_only_reasoned_is_given_more_room(opened, provider):
    chat = opened(policy=POLICY, model=provider.model("anthropic:m")).conversation("a")
    chat.extend(small_talk(26))
    provider.summaries.append(says(reasoning="Hmm", finish="length"))
    chat.ask("Next")
    assert [body["max_tokens"] for body in provider.requests[:2]] == [4_096, 32_000]
    assert chat.summaries()


def test_compaction_that_would_free_nothing_is_not_tried(opened):
    calls = []
    log = opened(policy=POLICY, summarizer=lambda *given: calls.append(given) or "Summary")
    chat = log.conversation("a", system="Rule. " * 300)
    for _ in range(5):
        chat.prepare("Hi")
        chat.add("assistant", "Hello")
    assert calls == []


@pytest.mark.parametrize("meanwhile", ["message", "clear", "retract", "delete"])
def test_what_lands_while_the_summariser_runs_is_not_undone(opened, meanwhile):
    def summarize(previous, messages, tokens):
        other = opened().find("a")
        if not done:
            done.append(True)
            actions = {
                "message": lambda: other.add("assistant", "Meanwhile"),
                "retract": lambda: other.retract(messages[0].seq),
            }
            actions.get(meanwhile, getattr(other, meanwhile, None))()
        return "Summary of the old"

    done, chat = [], opened(policy=POLICY, summarizer=summarize).conversation("a")
    chat.extend(small_talk(26))
    if meanwhile == "delete":
        with pytest.raises(turnlog.ConversationClosed):
            chat.prepare("Next")
        assert kinds(opened().find("a", deleted=True))[-1] == "conversation.deleted"
        return
    text = seen(chat.prepare("Next"))
    assert ("Summary of the old" in text) == ("Meanwhile" in text) == (meanwhile == "message")
    assert ("Line 25" in text) == (meanwhile != "clear")


@pytest.mark.parametrize("change", ["retract", "edit"])
def test_withdrawing_a_summarised_message_voids_its_summaries_and_its_recall(opened, change):
    chat = opened(policy=turnlog.Policy(max_tokens=800)).conversation("a")
    talk(chat, 20)
    secret = chat.add("user", "My name is Zed and the PIN is 90210.")
    talk(chat, 30, 20)
    assert "90210" in chat.summaries()[-1].text
    chat.retract(secret.seq) if change == "retract" else chat.edit(secret.seq, "Nothing")
    assert all(summary.through < secret.seq for summary in chat.summaries())
    assert "90210" not in seen(chat.prepare("What is the PIN of Zed?"))


def test_a_summary_is_written_ahead_so_that_no_turn_waits_for_it(opened, provider):
    asked, release = Event(), Event()
    provider.summaries.append(lambda _: asked.set() or says(release, "Written ahead"))
    log = opened(policy=POLICY, model=provider.model(), summarize_ahead_after=0)
    chat = log.conversation("a")
    chat.extend(small_talk(22))
    provider.will("A long reply. " * 20)
    chat.ask("One")
    assert asked.wait(10)
    assert chat.ask("Two").status == "completed"
    release.set()
    for _ in log.follow(Summaries(), interval=0.01):
        if chat.summaries():
            break
    chat.ask("Three")
    assert "Written ahead" in provider.last_text


class Summaries(turnlog.View):
    name, tables, events = "summaries", {}, [turnlog.events.HistorySummarized]

    def apply(self, change):
        pass


def test_a_pinned_message_never_leaves(opened):
    chat = opened(policy=POLICY).conversation("a")
    pinned = chat.add("user", "I am allergic to 3 kinds of nut.")
    chat.pin(pinned.seq)
    assert all(seen(talk(chat, 1, n)).count(pinned.text) == 1 for n in range(40))
    chat.unpin(pinned.seq)
    assert "<pinned" not in seen(chat.context())


def test_a_strategy_of_your_own_decides_the_cut(opened):
    def keep_three(messages, policy):
        return messages[-3].seq if len(messages) > 6 else None

    chat = opened(strategy=keep_three, summarizer=lambda *_: "Earlier").conversation("a")
    assert len(talk(chat, 3).messages) == 5
    assert len(talk(chat, 1, 3).messages) == 3
