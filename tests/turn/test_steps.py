"""Moderation, intents, knowledge and structured replies."""

import json

import pytest
from pydantic import BaseModel

import turnlog
from tests.provider import Raw, refuses, says
from tests.talk import assistant, of_type, seen, small_talk, texts, user
from tests.turn.test_turn import updates_of

pytestmark = pytest.mark.anyio
MODERATOR = turnlog.WordListModerator(["Bad Word", "ass", "违禁词"])


def streamed(updates):
    return "".join(update.text for update in updates if update.type == "text")


@pytest.mark.parametrize(
    "question", ["a BAD  word", "ｂａｄ ｗｏｒｄ!", "这是违 禁词吗", "b\u200bad word", "说ass吧"]
)
def test_a_blocked_question_is_kept_but_reaches_no_model_summary_or_search(
    opened, provider, question
):
    log = opened(model=provider.model(), moderator=MODERATOR, policy=turnlog.Policy(max_tokens=600))
    chat = log.conversation("a")
    reply = chat.ask(f"Kiln 77 {question}")
    assert (reply.status, reply.text, provider.received) == (
        "rejected",
        "Sorry, I can't help with that.",
        [],
    )
    assert [message.status for message in chat.history()] == ["rejected"] * 2
    chat.extend(small_talk(24))
    chat.ask("Kiln?")
    assert chat.summaries() and "Kiln 77" not in str(provider.requests)
    assert (log.search("77"), chat.title[:6]) == ([], "Line 0")


def test_an_edit_cannot_slip_past_the_moderator(opened, provider):
    chat = opened(model=provider.model(), moderator=MODERATOR).conversation("a")
    chat.ask("Fine")
    assert chat.edit(chat.history()[0].seq, "bad word").status == "rejected"
    assert chat.context().messages == []


@pytest.mark.parametrize("size", [1, 2, 5, 100])
@pytest.mark.parametrize("word", ["bad word", "违禁词", "bad" + " " * 50 + "word"])
async def test_a_banned_phrase_split_across_chunks_is_never_released(chat, provider, size, word):
    text = f"Here is a harmless start, and then {word} and more."
    provider.will(says(*(text[n : n + size] for n in range(0, len(text), size))))
    updates = await updates_of(chat.send("Hi", moderator=MODERATOR, refusal="No."))
    assert "Here is a harmless start, and then ".startswith(streamed(updates))
    assert (updates[-1].type, texts(chat.history())) == ("rejected", ["Hi", "No."])
    assert word in of_type(chat, "message.moderated")[-1].original
    assert chat.context().messages == [user("Hi")]


async def test_a_word_that_only_starts_like_a_banned_one_passes(chat, provider):
    provider.will(says(*"We assume the class has passed, and nothing is amiss."))
    updates = await updates_of(chat.send("Hi", moderator=MODERATOR))
    assert (
        streamed(updates)
        == updates[-1].message.text
        == "We assume the class has passed, and nothing is amiss."
    )
    assert len(updates) > 5


async def test_reasoning_is_moderated_too(chat, provider):
    provider.will(says("Fine", reasoning="a bad word"))
    assert [u.type for u in await updates_of(chat.send("Hi", moderator=MODERATOR))] == [
        "begin",
        "rejected",
    ]


def test_a_moderator_that_fails_blocks(chat, provider):
    assert chat.ask("Hi", moderator=lambda text: 1 / 0).status == "rejected"
    assert "ZeroDivisionError" in of_type(chat, "message.moderated")[0].reason


def test_the_moderation_endpoint_is_asked_of_question_and_reply(chat, provider):
    def verdict(flagged):
        result = {"flagged": flagged, "categories": {"violence": flagged, "spam": False}}
        return Raw(json.dumps({"results": [result]}).encode(), content_type="application/json")

    moderator = turnlog.EndpointModerator(base_url=provider.url)
    provider.will(verdict(False), "Rough words", verdict(True), refuses(500, "Down"))
    assert chat.ask("Hi", moderator=moderator).status == "rejected"
    assert [body.get("input") for body in provider.requests] == ["Hi", None, "Rough words"]
    assert of_type(chat, "message.moderated")[-1].reason == "violence"
    assert chat.ask("Again", moderator=moderator).status == "rejected"


def test_a_handler_answers_redirects_or_declines(chat, provider):
    def total(question):
        a, b = (int(question.intent.details[name]) for name in "ab")
        return turnlog.Answer(str(a + b), data={"sum": a + b}) if a < 100 else None

    steps = {
        "recognizer": turnlog.RuleRecognizer(
            {"sum": r"(?P<a>\d+)\+(?P<b>\d+)", "hand_in": "homework"}
        ),
        "handlers": {
            "sum": total,
            "hand_in": lambda _: turnlog.Answer("This way", redirect="/upload"),
        },
    }
    answered, redirected = chat.ask("2+3", **steps), chat.ask("My HOMEWORK", **steps)
    assert (answered.status, answered.text, answered.data) == ("completed", "5", {"sum": 5})
    assert (redirected.redirect, provider.received) == ("/upload", [])
    assert chat.ask("200+1", **steps).text == "Reply 1."
    assert [event.intent for event in of_type(chat, "turn.guided")] == ["sum", "hand_in", "sum"]


def test_the_prompt_is_built_for_each_turn_and_a_hint_goes_with_the_question(chat, provider):
    chat.configure(system="Usual", metadata={"subject": "maths"})
    chat.ask(
        "Why?",
        recognizer=lambda _: turnlog.Intent("explain", hint="Go step by step."),
        prompt=lambda question: f"Teach {question.metadata['subject']}: {question.intent.name}",
    )
    system, question = provider.requests[0]["messages"]
    assert (system["content"], question["content"]) == (
        "Teach maths: explain",
        "<note>\nGo step by step.\n</note>\n\nWhy?",
    )
    chat.ask("Next")
    assert "Usual" in provider.last_text and "step by step" not in provider.last_text


def test_a_models_intent_and_suggestions_are_recorded_requests(chat, provider):
    provider.will(
        'Sure: {"intent": "refund", "details": {"order": 7}}', "It is done.", "1. When?\n- How?"
    )
    recognizer = turnlog.ModelRecognizer({"refund": "wants money back"})
    reply = chat.ask("Money back!", recognizer=recognizer, suggester=turnlog.suggest_follow_ups)
    assert (reply.suggestions, of_type(chat, "turn.guided")[0].details) == (
        ("When?", "How?"),
        {"order": 7},
    )
    assert "It is done." in provider.last_text
    assert [request.purpose for request in chat.requests()] == ["intent", "reply", "suggestions"]
    assert [chat.audit(n).body for n in (1, 2, 3)] == provider.received


def test_a_step_that_raises_fails_the_turn_but_a_suggester_does_not(chat):
    with pytest.raises(turnlog.TurnFailed, match="ZeroDivisionError"):
        chat.ask("Hi", retriever=lambda _: 1 / 0)
    assert chat.history()[-1].status == "failed"
    assert chat.ask("Hi", suggester=lambda _: 1 / 0).status == "completed"


async def test_passages_join_within_the_budget_and_come_back_as_citations(chat, provider):
    passages = [
        turnlog.Passage(id="returns", title="Returns", text="Within 30 days."),
        turnlog.Passage(id="huge", text="word " * 5_000),
        turnlog.Passage(id="post", text="Postage is free."),
    ]
    chat.configure(policy=turnlog.Policy(max_tokens=900))
    chat.extend(small_talk(24))
    updates = await updates_of(chat.send("Can I return it?", retriever=lambda _: passages))
    cited = [update.citation for update in updates if update.type == "citation"]
    assert cited[0] == turnlog.Citation(id="returns", title="Returns", snippet="Within 30 days.")
    assert (
        [citation.id for citation in chat.history()[-1].citations]
        == [c.id for c in cited]
        == ["returns", "post"]
    )
    assert "Postage is free." in provider.requests[-1]["messages"][-1]["content"]
    assert chat.audit().tokens <= 900 and "Postage" not in seen(chat.context("Thanks"))


class Grade(BaseModel):
    score: int


@pytest.mark.parametrize("model", ["openai:x", "anthropic:x", "deepseek:deepseek-chat"])
def test_a_structured_reply_is_validated_and_asked_for_again(chat, provider, model):
    provider.will('{"score": "high"}', 'Here:\n```json\n{"score": 9}\n```')
    assert chat.ask("Grade it", schema=Grade, model=provider.model(model)).data == {"score": 9}
    assert "score: Input should be a valid integer" in provider.last_text
    assert [message.status for message in chat.history() if message.role == "assistant"] == [
        "failed",
        "completed",
    ]


def test_asking_again_for_a_structured_reply_is_bounded(chat, provider):
    with pytest.raises(turnlog.TurnFailed, match="does not match the schema"):
        chat.ask("Grade it", schema=Grade)
    assert len(provider.received) == 3
    assert chat.context().messages[-1] == assistant("Reply 3.")
