"""Recall by meaning, with an embedder that knows two topics, and with a real one."""

import json
import threading

import pytest

import turnlog
from tests.conftest import needs
from tests.context.test_recall import buried
from tests.provider import JSON, Raw, refuses
from tests.talk import assistant, seen, user
from turnlog.projections.search import meaning

SAID, ASKED = "We adopted a spaniel called Biscuit.", "Which dog lives at my place?"
TOPICS = [("spaniel", "dog"), ("kiln", "oven")]


class Topics:
    def __init__(self, topics=TOPICS):
        self.texts, self._topics = [], topics

    def __call__(self, texts):
        self.texts += texts
        found = [[any(word in text for word in topic) for topic in self._topics] for text in texts]
        return [[*row, 0.2 * (not any(row))] for row in found]


def vectors(log):
    with log._wiring.store.reading() as db:
        return db.execute("SELECT COUNT(*) FROM vectors")[0][0]


def test_a_paraphrase_is_recalled_and_each_message_embedded_once(opened, store):
    assert SAID not in seen(buried(opened(store), user(SAID))[0].context(ASKED))
    embed = Topics()
    log = opened(store, embeddings=embed)
    log.catch_up()
    chat = opened(store, embeddings=embed).find("a")

    assert SAID in seen(chat.prepare(ASKED)) and embed.texts.count(SAID) == 1
    audit = chat.audit()
    assert audit.embedder is None
    assert [f.reason for f in audit.account() if f.message.text == SAID] == ["its meaning"]
    assert not chat.context("Why is the sky blue?").recalled
    assert SAID in seen(chat.fork().context(ASKED))
    assert SAID not in seen(buried(log, user("Nothing"), id="b")[0].context(ASKED))


def test_the_stretch_that_matches_comes_back_with_no_catch_up(opened):
    filler = "Nothing of note happened in that week at all.\n\n" * 200
    chat, _ = buried(opened(embeddings=Topics()), assistant(f"{filler}{SAID}\n\n{filler}"))
    chat.configure(policy=turnlog.Policy(max_tokens=4_000))
    assert SAID in seen(chat.context(ASKED))


def test_another_model_makes_the_vectors_again(opened, store):
    first = opened(store, embeddings=Topics())
    buried(first, user(SAID))
    first.catch_up()
    log = opened(store, embeddings=Topics([("Basalt",), *TOPICS]))
    log.catch_up()
    assert SAID in seen(log.find("a").context(ASKED)) and vectors(log) == 221


@pytest.mark.parametrize("has_embedder", [True, False])
def test_a_purge_erases_vectors(opened, store, has_embedder):
    log = opened(store, embeddings=Topics())
    chat, (said,) = buried(log, user(SAID))
    log.catch_up()
    assert chat.context(ASKED).recalled
    (log if has_embedder else opened(store)).purge("a", message=said.seq)
    assert vectors(log) == (220 if has_embedder else 0)
    log.catch_up()
    assert vectors(log) == 220 and not chat.context(ASKED).recalled
    log.purge("a")
    log.catch_up()
    assert vectors(log) == 0


def test_a_message_that_is_purged_while_it_is_embedded_gets_no_vector(opened):
    def embed(texts):
        if SAID in texts:
            opened().purge("a", message=said.seq)
        return Topics()(texts)

    log = opened(embeddings=embed)
    _, (said,) = buried(log, user(SAID))
    log.catch_up()
    assert vectors(log) == 220


@pytest.mark.parametrize("trouble", ["slow", "down"])
def test_the_turn_goes_on_with_words_and_the_audit_says_so(opened, monkeypatch, cli, trouble):
    monkeypatch.setattr(meaning, "SECONDS_TO_WAIT", 0.2)
    released, called = threading.Event(), []

    def embed(texts):
        called.append(texts)
        return released.wait(30) if trouble == "slow" else 1 / 0

    chat, _ = buried(opened(embeddings=embed), user(SAID))
    for _ in range(2):
        assert SAID in seen(chat.prepare("And the spaniel?")) and chat.audit().embedder == trouble
    released.set()
    assert len(called) == 1 and "by words alone" in cli("audit", "a", 2).out


def test_an_endpoint_from_the_settings_file_gets_past_a_text_that_it_refuses(log, provider, cli):
    def answer(body):
        if "Forbidden" in body["input"]:
            return refuses(400, "flagged")
        rows = [{"index": n, "embedding": row} for n, row in enumerate(Topics()(body["input"]))]
        return Raw(json.dumps({"data": rows[::-1]}).encode(), 200, JSON)

    provider.rule = answer
    buried(log, user("Forbidden"), user(SAID))
    with open("settings.yml", "w") as file:
        file.write("turnlog:\n  embeddings: openai:small")
    given = {"OPENAI_BASE_URL": provider.url, "TURNLOG_CONFIG": "settings.yml"}
    cli("rebuild", **given)
    assert SAID in cli("context", "a", ASKED, **given).out
    assert set(provider.paths) == {"/v1/embeddings"} and provider.requests[0]["model"] == "small"


@pytest.mark.parametrize("given", ["small", "anthropic:small", "local:.", 3])
def test_what_is_no_embedder_is_refused(opened, given):
    with pytest.raises(turnlog.InvalidInput):
        opened(embeddings=given)


def test_a_local_model(opened):
    log = opened(embeddings=f"local:{needs('TURNLOG_TEST_EMBEDDER', 'a local embedding model')}")
    chat, _ = buried(log, user("I was given a spaniel puppy for my birthday."))
    log.catch_up()
    assert "spaniel" in seen(chat.context("Did anyone ever gift me a dog?"))
    assert not chat.context("Explain quantum tunnelling").recalled
