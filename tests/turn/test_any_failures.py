"""After any sequence of provider errors and odd replies, the next plain turn is as good as ever."""

import json
import tempfile
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import turnlog
from tests.provider import RESET, Raw, calls, refuses, says
from tests.talk import small_talk
from tests.turn.test_recovery import FILTER, UNKNOWN
from tests.turn.test_tools import add
from tests.turn.test_wire_formats import FORMATS

MISHAPS = {
    "rate limit": refuses(429, "Too many tokens per minute", retry_after="0"),
    "spend limit": refuses(429, "monthly spend limit"),
    "outage": refuses(503, "Down", retry_after="0"),
    "bad key": refuses(401, "No"),
    "unknown": refuses(400, UNKNOWN),
    "filter": refuses(400, FILTER),
    "hang-up": RESET,
    "not JSON": Raw(b"<html>", content_type="text/html"),
    "unfinished": says("Half", finish=None),
    "empty": says(),
    "only thought": says(reasoning="Hmm.", finish="length"),
    "open think tag": says("<think>Hmm", finish="length"),
    "filtered": says(finish="content_filter"),
    "filtered call": says("I will", calls=[("add", {"a": 1})], finish="content_filter"),
    "cut arguments": calls(("add", '{"a": ')),
    "cut call": says(calls=[("add", '{"a": ')], finish="length"),
    "odd call": calls(("no such.tool", "[]"), ("", "")),
    "thinking calls": calls(*[("add", {"a": 1})] * 2, reasoning="Hm.", thinks_between_calls=True),
    "huge count": says("Fine.", usage=(10**7, 1)),
    "high count": says("Fine.", usage=(2_000, 1)),
    "low count": says("Fine.", usage=(3, 1)),
}
QUESTIONS = {
    "plain": "Tell me more.",
    "flagged": "A FLAGGED topic",
    "refused for no reason given": "A STRANGE topic",
    "image": ["Look", turnlog.ImagePart(url="https://example.com/UNREADABLE.png")],
}
TURNS = st.tuples(
    st.sampled_from(FORMATS),
    st.sampled_from(sorted(QUESTIONS)),
    st.lists(st.sampled_from(sorted(MISHAPS)), max_size=4),
)


def always_refused(body):
    sent = json.dumps(body)
    if "FLAGGED" in sent:
        return refuses(400, FILTER)
    return ("STRANGE" in sent or "UNREADABLE" in sent) and refuses(400, UNKNOWN)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(TURNS, min_size=1, max_size=5), st.sampled_from(FORMATS))
def test_the_next_plain_turn_completes_at_the_full_budget(provider, turns, last_format):
    provider.rule = always_refused
    with tempfile.TemporaryDirectory() as folder, turnlog.open(f"{folder}/log.db") as log:
        chat = log.conversation("c", system="Be brief.")
        chat.extend(small_talk(20))
        for format, question, mishaps in turns:
            provider.will(*(MISHAPS[name] for name in mishaps))
            with suppress(turnlog.TurnFailed):
                model = provider.model(f"{format}:m")
                chat.ask(QUESTIONS[question], model=model, tools=[add], retries=0)
            provider.script.clear()

        reply = chat.ask("A plain question", model=provider.model(f"{last_format}:m"))

        assert (reply.status, chat.audit().event.budget) == ("completed", 16_000)
        assert not provider.refused and log.verify().ok
