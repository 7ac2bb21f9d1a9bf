"""A retry with the same key writes nothing, and gives what the first attempt gave."""

import anyio
import pytest

import turnlog
from tests.conformance.entries import TOOLS, anthropic_message
from tests.talk import assistant, call, result, small_talk, user

BLOCKING = turnlog.WordListModerator(["forbidden"])


def prepared(chat, text, **options):
    try:
        request = chat.prepare(text, key="k", **options)
    except turnlog.Rejected as rejected:
        return str(rejected)
    return request.n, request.body, request.messages


WRITES = {
    "add": lambda chat, text: chat.add("user", text, key="k"),
    "extend": lambda chat, text: chat.extend([user(text), assistant("Yes")], key="k"),
    "write": lambda chat, text: chat.write(turnlog.Batch().add("user", text, key="k")),
    "add_reply": lambda chat, text: chat.add_reply(
        anthropic_message({"type": "text", "text": text}), key="k"
    ),
    "ask": lambda chat, text: chat.ask(text, key="k"),
    "aask": lambda chat, text: anyio.run(lambda: chat.aask(text, key="k")),
    "prepare": prepared,
    "prepare for Anthropic": lambda chat, text: prepared(
        chat, text, model="anthropic:claude", tools=TOOLS
    ),
}


@pytest.mark.parametrize("text", ["As you said, about the garden?", "Something forbidden"])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_retry_writes_nothing_and_returns_the_same(opened, provider, write, text):
    def chat():  # as in another process
        policy = turnlog.Policy(max_tokens=900)
        log = opened(model=provider.model(), moderator=BLOCKING, policy=policy)
        return log.conversation("c", system="Be brief.")

    chat().extend([*small_talk(60), user("Look"), call(), result("Found"), assistant("Here")])
    first = write(chat(), text)
    seq = chat().add("user", "Something later").seq

    assert write(chat(), text) == first
    assert chat().seq == seq
    with pytest.raises(turnlog.Conflict):
        write(chat(), "Something else")


@pytest.mark.parametrize(
    "other", [{"tools": TOOLS}, {"params": {"temperature": 1}}, {"model": "anthropic:claude"}]
)
def test_a_retry_with_other_options_is_a_conflict(chat, other):
    chat.prepare("Hello", key="k")
    with pytest.raises(turnlog.Conflict, match="other options"):
        chat.prepare("Hello", key="k", **other)


def test_a_key_stands_for_the_whole_batch(chat):
    chat.add("user", "Old")
    batch = turnlog.Batch().clear().add("user", "A").add("assistant", "B", key="k").add("user", "C")
    first, seq = chat.write(batch), chat.seq
    assert (chat.write(batch), chat.seq) == (first, seq)


@pytest.mark.parametrize(
    "write",
    [
        lambda chat: chat.add("assistant", "Bye", key="k"),
        lambda chat: chat.extend([assistant("Bye")], key="k"),
        lambda chat: chat.write(turnlog.Batch().add("assistant", "Bye", key="k")),
    ],
)
def test_the_write_that_ended_a_conversation_can_be_retried(log, write):
    chat = log.conversation("c", policy=turnlog.Policy(auto_end=True, max_rounds=1))
    chat.add("user", "Hi")
    assert write(chat) == write(chat) and chat.ended


def test_two_messages_of_a_batch_cannot_share_a_key(chat):
    with pytest.raises(turnlog.InvalidInput, match="same key"):
        chat.write(turnlog.Batch().add("user", "a", key="k").add("user", "b", key="k"))
    assert chat.seq == 0
