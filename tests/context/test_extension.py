"""A request that extends the last is the very one that would be built from nothing."""

import tempfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnlog
from tests.conformance.entries import TOOLS
from tests.talk import TOPICS, call, result, small_talk
from turnlog.engine.request import body
from turnlog.projections.context import builder

TEXTS = st.builds(
    lambda word, times: f'{word} "é" 花园\n' * times,
    st.sampled_from([*TOPICS, "as you said"]),
    st.sampled_from([1, 1, 2, 3, 6, 40]),
)
POLICIES = st.builds(
    turnlog.Policy,
    max_tokens=st.sampled_from([300, 700, 2_000]),
    strategy=st.sampled_from(["sliding", "sliding", "auto", "truncate", "none"]),
    recall=st.booleans(),
    preserve_recent_messages=st.sampled_from([0, 4]),
    include_tool_calls=st.booleans(),
    max_history_messages=st.sampled_from([None, None, None, 6]),
)
OPTIONS = st.sampled_from(
    [
        {},
        {"model": "anthropic:claude"},
        {"model": "deepseek:deepseek-chat", "tools": TOOLS},
        {"model": "any", "params": {"temperature": 1}},
        {"model": "any", "params": {"temperature": 1.0}},
    ]
)
OTHER_STEPS = {
    "a tool step": lambda chat, text: chat.extend([call(text=text[:9]), result(text)]),
    "a stray result": lambda chat, text: chat.extend([result(text, "none")]),
    "an open call": lambda chat, text: chat.extend([call(id="late")]),
    "a late result": lambda chat, text: chat.extend([result(text, "late")]),
    "a note": lambda chat, text: chat.add("system", text),
    "another question": lambda chat, text: chat.add("user", text),
    "a member": lambda chat, text: chat.add("user", text, member="ann"),
    "a prompt": lambda chat, text: chat.configure(system=text[:40]),
    "a skill": lambda chat, text: chat.load_skill("skill", text[:40]),
    "a pin": lambda chat, text: chat.pin(next(chat.newest(), chat).seq),
    "a retraction": lambda chat, text: chat.retract(next(chat.newest(), chat).seq),
    "a preview": lambda chat, text: chat.context(text),
    "a clear": lambda chat, text: chat.clear(),
}
TURNS = st.tuples(
    TEXTS,
    TEXTS,
    st.sampled_from([None] * 40 + list(OTHER_STEPS)),
    st.sampled_from([None, None, 0.8, 1.0, 1.5]),  # the provider's count over ours
    st.sampled_from([0] * 12 + [1]),
)


def play(conversation, options, turns):
    """All that each request says of itself. `conversation` is called for every use."""
    told = []
    for question, reply, other, scale, which in turns:
        try:
            request = conversation().prepare(question, **options[which])
        except turnlog.OverBudget:
            told.append(None)
            continue
        event = request.event
        told.append((request.body, request.messages, event.tokens, event.account, event.recalled))
        if other:
            with suppress(turnlog.NotFound, turnlog.OverBudget):
                OTHER_STEPS[other](conversation(), reply)
        usage = scale and {"prompt_tokens": round(scale * event.estimate)}
        choices = [{"message": {"content": reply}, "finish_reason": "stop"}]
        conversation().add_reply({"choices": choices, "usage": usage}, request)
    return told


@settings(max_examples=50)
@given(POLICIES, st.tuples(OPTIONS, OPTIONS), st.lists(TURNS, min_size=12, max_size=30))
def test_extended_and_rebuilt_requests_are_equal_byte_for_byte(policy, options, turns):
    with (
        tempfile.TemporaryDirectory() as folder,
        turnlog.open(f"{folder}/chat.db", policy=policy) as warm,
        turnlog.open(f"{folder}/other.db", policy=policy) as cold,
    ):

        def with_nothing_cached():
            cold._wiring.journal.forget()
            return cold.conversation("c")

        extended = play(lambda: warm.conversation("c"), options, turns)
        assert extended == play(with_nothing_cached, options, turns)
        assert warm.verify().problems == []


@pytest.mark.parametrize("strategy", ["sliding", "auto"])
@pytest.mark.parametrize("model", ["any", "anthropic:claude"])
def test_a_plain_turn_does_extend_the_last(opened, monkeypatch, strategy, model):
    policy = turnlog.Policy(max_tokens=2_000, strategy=strategy)
    chat = opened(policy=policy).conversation("c", system="Be brief.")
    chat.extend(small_talk(200))
    for n in range(6):
        if n == 2:
            for module, name in ((builder, "lay_out"), (body, "_nothing_kept")):
                monkeypatch.setattr(module, name, None)
        chat.prepare(f"Question {n} is about the weather, and goes on for a while", model=model)
        chat.add("assistant", f"Answer {n}")
    assert chat.audit().verified
