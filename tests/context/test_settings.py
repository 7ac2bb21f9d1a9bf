import json
import time
from pathlib import Path

import pytest

import turnlog
from tests.talk import assistant, call, kinds, result, seen, small_talk, sql, user
from turnlog.adapters.settings import KEYS


def policy_of(text):
    Path("settings.yml").write_text(text, "utf-8")
    return turnlog.load_settings("settings.yml").policy


def with_yaml(log, context, system=None):
    return log.conversation(system=system, policy=policy_of(f"context: {{{context}}}"))


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on by some minutes."""
    real = time.time_ns
    return lambda minutes: monkeypatch.setattr(
        time, "time_ns", lambda: real() + int(minutes * 6e10)
    )


def test_each_key_is_read_in_either_spelling_beside_other_programs_sections():
    camel = "bot: {x: 1}\ncontext:\n  maxTokens: 900\n  autoSummarize: {maxTokens: 50}\n"
    camel += "  globalPromptMode: override"
    snake = "context:\n  max_tokens: 900\n  auto_summarize: {max_tokens: 50}\n"
    snake += "  global_prompt_mode: Replace"
    expected = turnlog.Policy(max_tokens=900, summary_max_tokens=50, global_prompt_mode="replace")
    assert policy_of(camel) == policy_of(snake) == expected
    assert set(KEYS.values()) - {"compression"} == set(turnlog.Policy.model_fields)


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ("maxToken: 5", "unknown key context.maxToken; did you mean 'maxTokens'"),
        ("autoEnd: {maxRound: 5}", "did you mean 'autoEnd.maxRounds'"),
        ("maxTokens: -1", "maxTokens: Input should be greater"),
        ("maxTokens: true", "maxTokens cannot be true"),
        ("compressionThreshold: 80", "compressionThreshold"),
        ("cleaningStrategy: slide", "did you mean 'sliding'"),
        (
            "cleaningStrategy: none, compressionStrategy: truncate",
            "none contradicts compressionStrategy",
        ),
        ("maxTokens: 5, max_tokens: 6", "maxTokens and max_tokens"),
        ("maxTokens: 5, maxTokens: 6", "given twice"),
    ],
)
def test_a_bad_setting_is_named(context, message):
    with pytest.raises(turnlog.InvalidInput, match=message):
        policy_of(f"context: {{{context}}}")


def test_a_bad_policy_in_python_is_named():
    with pytest.raises(turnlog.InvalidInput, match="did you mean 'max_tokens'"):
        turnlog.Policy(max_token=5)


def test_sliding_goes_by_messages_in_yaml_and_by_the_budget_in_python(log):
    by_count = with_yaml(log, "compressionStrategy: sliding-window")
    by_budget = log.conversation(policy=turnlog.Policy(strategy="sliding", max_tokens=2_000))
    for chat in (by_count, by_budget):
        chat.extend(small_talk(200))
    assert by_count.context().messages == small_talk(20, 180)
    assert 1_900 < by_budget.context().tokens <= 2_000
    assert "history.truncated" not in kinds(by_budget)


def test_with_no_budget_the_message_count_triggers_compaction(log):
    chat = with_yaml(log, "maxTokens: 0, maxMessages: 9, preserveRecentMessages: 2, recall: false")
    chat.extend(small_talk(8))
    assert len(chat.prepare("Nine").messages) == 9
    chat.add("assistant", "Ten")
    first, *rest = chat.prepare("Eleven").messages
    assert first["content"].startswith("<summary") and first["content"].endswith("Nine")
    assert rest == [assistant("Ten"), user("Eleven")]


@pytest.mark.parametrize("keep", [0, 12])
def test_recent_messages_stay_verbatim(log, keep):
    chat = with_yaml(
        log, f"maxTokens: 600, compressionStrategy: truncate, preserveRecentMessages: {keep}"
    )
    chat.extend(small_talk(40))
    assert chat.prepare("Thanks").messages == [*small_talk(keep, 40 - keep), user("Thanks")]


def test_the_strategy_none_never_compresses(log):
    chat = with_yaml(log, "maxTokens: 600, cleaningStrategy: none")
    chat.extend(small_talk(18))
    assert len(chat.prepare("Hi").messages) == 19
    chat.extend(small_talk(6, 1))
    with pytest.raises(turnlog.OverBudget, match="none"):
        chat.prepare("Hi")


@pytest.mark.parametrize(
    ("mode", "system"), [("append", "Own\n\nAll"), ("prepend", "All\n\nOwn"), ("replace", "All")]
)
def test_the_global_prompt_joins_the_conversations(log, mode, system):
    chat = with_yaml(log, f"globalSystemPrompt: All, globalPromptMode: {mode}", "Own")
    assert json.loads(chat.prepare("Hi").body)["messages"][0]["content"] == system
    assert chat.audit().verified


@pytest.mark.parametrize("kept", [True, False])
def test_the_prompt_and_skills_return_after_compression_if_they_should(log, kept):
    chat = with_yaml(
        log, f"maxTokens: 600, preserveSystemPrompt: {kept}, autoReloadSkills: {kept}", "Own prompt"
    )
    for instructions in ("Old way", "Refund in euros"):
        chat.load_skill("refunds", instructions)
    assert chat.prepare("Hi").messages[0]["content"] == "Own prompt\n\nRefund in euros"
    chat.extend(small_talk(40, 1))
    text = seen(chat.prepare("Thanks"))
    assert text.count("Own prompt") == text.count("Refund in euros") == kept


def test_auto_context_limits_history_but_not_the_running_turn(log):
    history = [
        user("One"),
        call(text="Looking"),
        result("Old result"),
        assistant("Found"),
        user("Two"),
        assistant("Yes"),
    ]
    running = [user("Three"), call(id="c2"), result("New result", "c2")]
    expected = {
        "enabled: false": [],
        "maxHistoryMessages: 2": history[-2:],
        "includeToolCalls: false": [user("One"), assistant("Looking\n\nFound"), *history[-2:]],
    }
    for setting, earlier in expected.items():
        chat = with_yaml(log, f"autoContext: {{{setting}}}")
        chat.extend(history + running)
        assert chat.prepare().messages == earlier + running


def test_upkeep_summarises_idle_conversations_and_ends_expired_ones(any_log, later):
    idle = "autoSummarize: {enabled: true, maxMessagesBefore: 10, retainMessagesAfterSummary: 2}"
    long, short, expiring = (with_yaml(any_log, c) for c in (idle, idle, "expireAfterMinutes: 60"))
    for chat, count in ((long, 10), (short, 9), (expiring, 2)):
        chat.extend(small_talk(count))
    assert any_log.upkeep().summarized == []
    later(31)
    assert (any_log.upkeep().summarized, any_log.upkeep().summarized) == ([long.id], [])
    first, last = long.context().messages
    assert first["content"].startswith("<summary") and last == small_talk(1, 9)[0]
    later(61)
    assert any_log.upkeep().expired == [expiring.id]
    assert expiring.ended and len(expiring.history()) == 2


def test_summaries_can_use_a_model_of_their_own(opened, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    chat = with_yaml(
        opened(model="openai:big"), "maxTokens: 800, autoSummarize: {model: small, maxTokens: 77}"
    )
    chat.extend(small_talk(26))
    chat.ask("Hi")
    assert [body["model"] for body in provider.requests] == ["small", "big"]
    assert "at most 38 words" in provider.requests[0]["messages"][0]["content"]


def bot(opened, provider, context="", **options):
    return turnlog.Bot(
        opened(model=provider.model(), policy=policy_of(f"context: {{{context}}}")), **options
    )


@pytest.mark.parametrize(
    ("isolation", "conversations"),
    [("", 4), ("groupUserIsolation: true", 5), ("privateIsolation: false", 3)],
)
def test_a_bot_finds_the_conversation_under_the_isolation_settings(
    opened, provider, isolation, conversations
):
    found = bot(opened, provider, f"isolation: {{{isolation}}}")
    places = [("ann", None), ("bob", None), ("ann", "g"), ("bob", "g"), ("ann", "g:bob")]
    ids = [found.receive("Hi", user=who, group=group).conversation.id for who, group in places * 2]
    assert len(set(ids)) == conversations
    assert set(ids[:2]).isdisjoint(ids[2:5])


def test_a_bot_labels_speakers_and_answers_its_commands_without_the_model(opened, provider):
    group = bot(opened, provider, status_commands=["#ai查看对话", "!status"])
    group.receive("Hi", user="1", name="Ann", group="g")
    assert "[Ann (1)]: Hi" in provider.last_text
    assert group.receive(" ＃AI查看对话 ", user="2", group="g").text.startswith(
        "当前对话：2 条消息"
    )
    assert group.receive("!Status", user="2", group="g").text.startswith("Conversation: 2 messages")
    assert "对话已结束" in group.receive("#ai结束对话", user="2", group="g").text
    assert group.receive("#ai end", user="2", group="g").text == "There is no conversation yet."
    assert len(provider.received) == 1


def test_a_conversation_ends_after_its_rounds_or_its_idle_time(opened, provider, later):
    ending = bot(
        opened,
        provider,
        "autoEnd: {enabled: true, maxRounds: 2, notifyMessage: Bye}, expireAfterMinutes: 5",
    )
    assert [ending.receive(text, user="ann").notice for text in ("1st", "2nd", "3rd")] == [
        None,
        "Bye",
        None,
    ]
    assert provider.requests[-1]["messages"] == [user("3rd")]
    later(6)
    ending.receive("4th", user="ann")
    assert provider.requests[-1]["messages"] == [user("4th")]


def test_replay_compares_policies_without_touching_the_conversation(opened, provider):
    log = opened(model=provider.model())
    chat = log.conversation("a")
    fact = chat.extend([user("The kiln is cold."), *small_talk(199, 1)])[0]
    policies = {
        "default": turnlog.Policy(max_tokens=2_000),
        "window": turnlog.Policy(max_tokens=2_000, strategy="sliding", recall=False),
        "none": turnlog.Policy(max_tokens=2_000, strategy="none"),
    }
    default, window, none = log.replay("a", policies, questions=[("The kiln?", [fact.seq])])
    assert (chat.seq, provider.received) == (201, [])
    assert (default.requests, default.evidence_share, window.evidence_share) == (100, 1, 0)
    assert default.compactions > window.compactions == 0
    assert default.prefix_share > window.prefix_share and default.summary_tokens > 0
    assert max(window.sizes) <= 2_000 and "budget" in none.error
    (full_price,) = log.replay("a", {"w": policies["window"]}, cached_price=1)
    assert full_price.billed_tokens == full_price.tokens_sent > window.billed_tokens
    log.replay("a", {"d": policies["default"]}, use_model=True)
    assert provider.received and chat.seq == 201


def test_a_logs_policy_replaces_an_earlier_logs_but_not_a_conversations_own(opened):
    first, second = turnlog.Policy(max_tokens=900), turnlog.Policy(max_tokens=800)
    log = opened(policy=first)
    log.conversation("plain").add("user", "Hi")
    log.conversation("own", policy=first).add("user", "Hi")
    for id, expected in (("plain", second), ("own", first)):
        opened(policy=second).conversation(id).add("user", "Again")
        assert opened().find(id).policy == expected


def test_a_setting_that_is_given_is_stored_even_at_its_default(opened, path):
    opened().conversation("c").add("user", "Hi")
    opened(policy=turnlog.Policy(max_tokens=16_000)).conversation("c").add("user", "Again")
    stored = sql(path, "SELECT state ->> 'policy' FROM events WHERE topic = 'policy.changed'")
    assert stored == [('{"max_tokens":16000}',)]
