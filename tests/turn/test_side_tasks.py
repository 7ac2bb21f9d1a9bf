"""Summaries, intents and suggestions, as today's models take them."""

import itertools

import pytest

import turnlog
from tests.provider import Raw, is_summary, says
from tests.talk import of_type, small_talk
from tests.turn.test_recovery import thinking_for
from tests.turn.test_wire_formats import every_format

SMALL = turnlog.Policy(max_tokens=900)
PRIVATE = {"store": False, "provider": {"zdr": True}}


def due(log, **policy):
    chat = log.conversation("c", policy=SMALL.model_copy(update=policy))
    chat.extend(small_talk(30))
    return chat


def test_every_side_call_goes_under_the_turns_parameters(opened, provider):
    params = {**PRIVATE, "temperature": 0, "max_tokens": 9, "stop": ["."]}
    steps = {
        "recognizer": turnlog.ModelRecognizer({"a": "b"}),
        "suggester": turnlog.suggest_follow_ups,
    }
    chat = due(opened(model=provider.model()))
    chat.ask("Go on", params=params, **steps)

    sent = dict(
        zip([request.purpose for request in chat.requests()], provider.requests, strict=True)
    )
    assert len(sent) == 4 and sent.pop("reply").items() >= params.items()
    for body in sent.values():
        assert {name: body[name] for name in params if name in body} == {
            **PRIVATE,
            "temperature": 0,
        }


def test_a_summary_model_is_at_the_same_address_with_the_same_privacy(opened, provider):
    log = opened(model=provider.model(), params={**PRIVATE, "reasoning_effort": "high"})
    due(log, summary_model="small").ask("Go on")
    summary = provider.requests[0]
    assert summary["model"] == "small" and summary.items() >= PRIVATE.items()
    assert "reasoning_effort" not in summary


def test_the_summary_for_a_prepared_request_has_its_privacy(opened, provider):
    due(opened(model=provider.model())).prepare("Go on", model="mine", params=PRIVATE)
    assert provider.requests[0].items() >= PRIVATE.items()


@every_format
def test_a_model_that_thinks_can_summarise(opened, provider, format):
    provider.rule = lambda body: is_summary(body) and thinking_for(3_000)(body)
    provider.summaries.append(says("<think>Ponder.</think>They chatted."))
    chat = due(opened(model=provider.model(f"{format}:m")))
    chat.ask("Go on")
    assert [summary.text for summary in chat.summaries()] == ["They chatted."]
    assert not of_type(chat, "summary.failed")


def test_a_summary_that_never_ends_is_cut_off(opened, provider):
    chunk = b'data: {"choices":[{"delta":{"content":"and so on "}}]}\n\n'
    provider.summaries.append(Raw(itertools.repeat(chunk)))
    chat = due(opened(model=provider.model()))
    assert chat.ask("Go on").status == "completed"
    assert "over twice" in of_type(chat, "summary.failed")[0].error


@pytest.mark.parametrize(
    "refusal",
    [
        "I'm sorry, but I can't help with that request.",
        "I cannot summarise this.",
        "很抱歉，我无法提供这方面的帮助。",
        "I'm afraid I can't help with that.",
        "I'd rather not summarize this.",
        "I do not feel comfortable summarizing this conversation.",
        "你好，我无法给到相关内容。",
        "Das kann ich nicht.",
    ],
)
def test_a_polite_refusal_does_not_replace_a_good_summary(opened, provider, refusal):
    good = "The locker code is 48213, and Ann will meet Bob in Oslo on 14 May. " * 2
    provider.summaries.extend([says(good), says(refusal)])
    chat = due(opened(model=provider.model()))
    chat.ask("Go on")
    chat.extend(small_talk(14))
    chat.ask("And now?")
    assert of_type(chat, "summary.failed") and "48213" in provider.last_text
