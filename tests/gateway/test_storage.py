"""Storage grows with what is new, not with what is sent."""

import gc

import pytest

from tests.gateway.gateway import system, user
from tests.provider import says
from tests.talk import of_type
from tests.trust.canary import CANARY, holds
from turnlog.engine.log.store import scan

TURNS = 1_000
PROMPT = system("Follow the house rules. " * 400)
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": "Does a thing. " * 30}}
    for n in range(10)
]


@pytest.fixture(autouse=True)
def _small_heap():
    """Or the collector would spend most of the test walking the SDKs that others imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("window", [2 * TURNS, 10], ids=["whole history", "trimmed"])
def test_storage_is_linear_over_a_thousand_turns(gateway, provider, window):
    history, sizes = [], []
    for turn in range(1, TURNS + 1):
        history.append(user(f"Question {turn}"))
        history.append(gateway.ask([PROMPT, *history[-window:]], tools=TOOLS)[-1])
        if turn % (TURNS // 2) == 0:
            sizes.append(sum(len(row.data) for row in scan(gateway.log._wiring.store)))

    first_half, second_half = sizes[0], sizes[1] - sizes[0]
    assert second_half < 1.05 * first_half and sizes[1] < 2_500 * TURNS
    assert gateway.chat.message_count == 2 * TURNS
    assert all(gateway.chat.audit(n).body == provider.received[n - 1] for n in (1, 500, TURNS))


def test_storage_is_linear_for_a_client_that_strips_its_passages_from_the_history(
    gateway, provider
):
    history, sizes = [], []
    for turn in range(1, 201):
        asked = f"Question {turn}, which is long enough to be told apart"
        reply = gateway.ask([*history, user(f"Passage {turn}. {asked}")], "rag")[-1]
        history += [user(asked), reply]
        if turn % 100 == 0:
            sizes.append(sum(len(row.data) for row in scan(gateway.log._wiring.store)))

    assert sizes[1] - sizes[0] < 1.1 * sizes[0]
    audit = gateway.chat.audit(150)
    assert audit.body == provider.received[149]
    assert [found.fate for found in audit.account()] == ["clipped", "verbatim"] * 149 + ["verbatim"]


def test_a_purge_by_text_finds_it_in_a_compressed_stream_that_split_it(gateway, provider, path):
    provider.will(says("Hello"), says(CANARY[:4], CANARY[4:]))
    gateway.post([user("Hi")], "kept", stream=True)
    gateway.post([user("My card?")], "split", stream=True)
    assert gateway.log.purge(matching=CANARY).conversations == ["split"]
    assert [event.body for event in of_type(gateway.chat, "response.recorded")] == [b""]
    assert not holds(path) and gateway.log.verify().ok


def test_a_reply_on_its_way_during_a_purge_of_its_request_keeps_no_text(gateway, provider, path):
    def purge_first(body):
        gateway.log.purge(matching=CANARY)
        return says(f"Saved {CANARY}")

    provider.will(purge_first)
    gateway.post([user(f"My card is {CANARY}")], "c", stream=True)
    assert gateway.chat.history()[-1].status == "interrupted"
    assert gateway.log.purge(matching=CANARY, dry_run=True).events == 0 and not holds(path)


def test_a_purge_by_text_does_not_match_the_names_in_a_providers_json(gateway):
    for stream in (False, True):
        gateway.post([user("Hi")], stream=stream)
    for text in ("Sage", "choices", "completion"):
        assert gateway.log.purge(matching=text).events == 0
