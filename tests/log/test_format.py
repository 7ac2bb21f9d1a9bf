"""A store of format 1 must always open. Neither it nor its expectations are ever made again."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from turnlog.engine.events import EVENT_TYPES

FIXTURE = Path(__file__).with_name("format-1.sqlite")
EXPECTED = json.loads(FIXTURE.with_suffix(".json").read_bytes())
SINCE_FORMAT_2 = {"conversation.reidentified", "event.voided"}


@pytest.mark.parametrize("rebuilt", [False, True])
def test_it_opens_whole_and_audits_byte_for_byte(opened, path, rebuilt):
    shutil.copy(FIXTURE, path)
    log = opened()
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
    assert log.verify().ok
