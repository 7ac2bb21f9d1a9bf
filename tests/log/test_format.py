"""A store of format 1 must always open. Neither it nor its expectations are ever made again."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests.talk import of_type, sql, texts
from tests.trust.canary import holds
from turnlog.engine.model.events import EVENT_TYPES

FIXTURE = Path(__file__).with_name("format-1.sqlite")
EXPECTED = json.loads(FIXTURE.with_suffix(".json").read_bytes())
SINCE_FORMAT_2 = {
    "history.kept",
    "message.annotated",
    "prompt.patched",
    "conversation.reidentified",
    "event.voided",
    "messages.withheld",
}


def put_in(store, fixture):
    """On PostgreSQL, the fixture's rows go into the tables that format 1 had there."""
    if "://" not in store:
        shutil.copy(fixture, store)
        return
    import psycopg

    source = shutil.copy(fixture, "source.db")
    server, _, schema = store.rpartition("schema=")
    events = "originator_id, originator_version, topic, CAST(state AS BLOB)"
    tables = {"events": events, "snapshots": events, "names": "*", "message_keys": "*"}
    with psycopg.connect(server[:-1]) as db:
        db.execute(FIXTURE.with_suffix(".postgres.sql").read_text().replace("format_one", schema))
        for table, columns in tables.items():
            order = " ORDER BY rowid" * (table == "events")
            for row in sql(source, f"SELECT {columns} FROM {table}{order}"):
                db.execute(
                    f"INSERT INTO {schema}.{table} VALUES ({','.join(['%s'] * len(row))})", row
                )


@pytest.mark.parametrize("rebuilt", [False, True])
def test_it_opens_whole_and_audits_byte_for_byte(opened, store, rebuilt):
    put_in(store, FIXTURE)
    log = opened(store)
    if rebuilt:
        log.rebuild()
    assert (log.verify().problems, log.verify().head) == ([], EXPECTED["head"])
    types, models = set(), set()
    for id, expected in EXPECTED["conversations"].items():
        chat = log.find(id, deleted=True)
        newest = [[m.seq, m.role, m.status, m.text[:24]] for m in chat.history(4)]
        digests = [hashlib.sha256(chat.audit(r.n).body).hexdigest() for r in chat.requests()]
        assert {"history": newest, "messages": chat.message_count, "requests": digests} == expected
        types |= {event.type for event in chat.events()}
        models |= {request.model for request in chat.requests()}
    assert types == set(EVENT_TYPES) - SINCE_FORMAT_2
    assert {"openai:test", "anthropic:claude"} <= models
    assert [session.id for session in log.sessions()] == ["purged", "fork", "everything"]
    assert [hit.id for hit in log.search("kiln cold")] == ["everything"]
    log.find("fork").prepare("It takes new writes")
    assert log.verify(EXPECTED["head"]).ok


def test_a_purge_reaches_a_fork_that_format_1_made(opened, store):
    put_in(store, FIXTURE)
    log = opened(store)
    shared = next(message for message in log.find("fork").history() if message.text)
    assert log.purge("everything", message=shared.seq).forks == ["fork"]
    assert log.verify(EXPECTED["head"]).ok


def test_an_id_that_could_confirm_a_guess_at_a_purged_message_is_replaced(opened, store):
    """Format 1 named these two imports after their digests, and purged a message of the first."""
    put_in(store, FIXTURE.with_name("format-1-imports.sqlite"))
    log = opened(store)
    assert not holds(store, "64d90671054f")

    intact = log.find("import-cdb333f26887")
    (renamed,) = log.purge(intact.id, message=intact.history()[0].seq).conversations

    assert not holds(store, "cdb333f26887") and log.verify().ok
    assert texts(log.find(renamed).history()) == ["", "Noted, card 2."]
    assert len(log.sessions()) == 2


def test_a_policy_of_format_1_keeps_the_defaults_of_its_time(opened, path):
    put_in(path, FIXTURE)
    policies = [event.policy for event in of_type(opened().find("everything"), "policy.changed")]
    assert policies and all(len(policy.model_fields_set) == 29 for policy in policies)
