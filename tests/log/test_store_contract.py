"""What every store must do."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import anyio
import pytest

import turnlog
from tests.talk import assistant, rewrite, small_talk, sql, texts, user

ODD_TEXT = "nul\0 bell\a esc\x1b[31m \u2028\u2029\x85 \t tab <|im_end|> '; DROP-- %s ? \\ \" 👨‍👩‍👧"


def test_what_was_acknowledged_is_there_after_reopening(opened, store):
    with turnlog.open(store) as log:
        added = log.conversation("a", user="ann", system="Be kind").extend(small_talk(150))
    chat = opened(store).find("a")
    assert chat.history() == added
    assert (chat.user, chat.system) == ("ann", "Be kind")


def test_a_batch_with_one_bad_message_writes_nothing(any_log):
    chat = any_log.conversation("a")
    with pytest.raises(turnlog.InvalidInput, match="message 2: the role"):
        chat.extend([user("fine"), {"role": "robot", "content": "?"}])
    assert chat.seq == 0


def test_a_write_at_an_old_seq_is_a_conflict(opened, store):
    mine, theirs = (opened(store).conversation("a") for _ in range(2))
    seq = mine.add("user", "one").seq
    theirs.add("user", "two")
    with pytest.raises(turnlog.Conflict, match=f"not {seq}"):
        mine.add("user", "three", expect=seq)
    assert mine.add("user", "three", expect=mine.seq).seq == seq + 2


def test_a_retry_with_the_same_key_writes_once(opened, store):
    chat = opened(store).conversation("a")
    first = chat.add("user", "Pay", key="k1")
    batch = chat.extend([assistant("Paid"), user("Thanks")], key="k2")
    request = chat.prepare("More", key="k3")
    chat.extend(small_talk(200))
    again, seq = opened(store).conversation("a"), chat.seq
    assert again.add("user", "Pay", key="k1") == first
    assert again.extend([assistant("Paid"), user("Thanks")], key="k2") == batch
    assert again.prepare("More", key="k3").body == request.body
    with pytest.raises(turnlog.Conflict, match="k1"):
        again.add("user", "Something else", key="k1")
    assert again.seq == seq


def test_writers_that_hold_the_same_version_get_one_order(opened, store):
    logs, together = [opened(store) for _ in range(3)], Barrier(6)

    def write(n):
        chat = logs[n % 3].conversation("a")
        together.wait()
        chat.add("user", "once", key="shared")
        return [chat.add("user", f"{n}-{k}") for k in range(15)]

    with ThreadPoolExecutor(6) as pool:
        acknowledged = [message for some in pool.map(write, range(6)) for message in some]
    history = logs[0].find("a").history()
    assert history[1:] == sorted(acknowledged, key=lambda message: message.seq)
    assert logs[1].verify().ok


@pytest.mark.anyio
async def test_one_conversations_conflict_does_not_fail_its_neighbours(opened, store):
    log, other = opened(store), opened(store)
    chats = [log.conversation(f"c{n}") for n in range(20)]
    for chat in chats:
        await chat.aadd("user", "first")
    other.conversation("c7").add("user", "from elsewhere")

    async def write(chat):
        if chat is chats[3]:
            with pytest.raises(turnlog.Conflict):
                await chat.aadd("user", "never", expect=1)
        await chat.aadd("user", "second")

    async with anyio.create_task_group() as tasks:
        for chat in chats:
            tasks.start_soon(write, chat)
    assert texts(chats.pop(7).history()) == ["first", "from elsewhere", "second"]
    assert all(texts(chat.history()) == ["first", "second"] for chat in chats)


def test_two_writers_equal_events_at_the_same_instant_are_both_recorded(opened, store, monkeypatch):
    mine, theirs = (opened(store).conversation("a") for _ in range(2))
    seq = mine.add("user", "Hi").seq
    monkeypatch.setattr("time.time_ns", lambda: 10**18)
    theirs.clear()
    mine.clear()
    assert mine.seq == seq + 2


def test_order_is_by_seq_when_the_clock_steps_back(any_log, monkeypatch):
    for name, clock in (("early", 2e18), ("late", 1e18)):
        monkeypatch.setattr("time.time_ns", lambda clock=clock: int(clock))
        any_log.conversation("both").add("user", name)
        any_log.conversation(name).add("user", name)
    assert texts(any_log.find("both").history()) == ["early", "late"]
    assert [session.id for session in any_log.sessions()] == ["late", "both", "early"]
    after_first = any_log.sessions(before=any_log.sessions(1)[0].position)
    assert [session.id for session in after_first] == ["both", "early"]


def test_a_read_sees_another_processes_write(opened, store):
    reader, writer = opened(store), opened(store)
    chat = reader.conversation("a")
    assert (chat.history(), chat.context().messages, reader.sessions()) == ([], [], [])
    for count in (1, 3, 200):
        last = writer.conversation("a").extend([*small_talk(2 * count), user("zebra")])[-1]
        assert chat.context().messages[-1]["content"] == "zebra"
        assert chat.history(1) == [last]
        assert reader.sessions()[0].messages == chat.message_count
        assert last.seq in [hit.seq for hit in reader.search("zebra")]


def test_odd_characters_are_stored_sent_listed_and_found(any_log):
    chat = any_log.conversation("a ? %s", metadata={"k\0": ODD_TEXT})
    request = chat.prepare(f"{ODD_TEXT} half \ud83d emoji")
    assert (
        chat.history()[0].text == request.messages[0]["content"] == f"{ODD_TEXT} half \ufffd emoji"
    )
    assert chat.audit().body == request.body
    assert chat.metadata == {"k\0": ODD_TEXT}
    assert any_log.sessions()[0].title.startswith("nul")
    assert [hit.id for hit in any_log.search(ODD_TEXT)] == ["a ? %s"]
    assert any_log.verify().ok


@pytest.mark.parametrize(
    "table",
    [
        "snapshots",
        "names",
        "message_keys",
        "forks",
        "tracking",
        "views",
        "sessions",
        "search_terms",
        "unscrubbed",
    ],
)
def test_a_dropped_table_is_made_again(opened, store, table):
    def everything(log):
        chat = log.conversation("a")
        recalled = chat.context("Line 10, the cooking?").messages
        return (
            chat.history(),
            recalled,
            log.sessions(),
            log.search("10"),
            log.purge("a", dry_run=True),
            chat.add("user", "x", key="k"),
        )

    with turnlog.open(store, policy=turnlog.Policy(max_tokens=1_000)) as log:
        log.conversation("a").extend([user("x", key="k"), *small_talk(200)])
        log.find("a").fork(id="b")
        before = everything(log)
    sql(store, f"DROP TABLE {table}")
    assert everything(opened(store)) == before


def test_a_damaged_snapshot_is_passed_over(opened, store):
    with turnlog.open(store) as log:
        log.conversation("a").extend(small_talk(200))
        context = log.find("a").context().messages
    ((data,),) = sql(store, "SELECT state FROM snapshots WHERE originator_version = 192")
    data = (data.encode() if isinstance(data, str) else data).replace(
        b'"messages":1', b'"messages":9'
    )
    sql(store, "UPDATE snapshots SET state = ? WHERE originator_version = 192", data)
    sql(store, "UPDATE snapshots SET state = NULL WHERE originator_version = 128")
    chat = opened(store).find("a")
    assert (chat.message_count, chat.context().messages) == (200, context)


@pytest.mark.filterwarnings("ignore:.*stops at event")
@pytest.mark.parametrize("damage", ["garbled", "unknown type", "newer version", "missing"])
def test_a_damaged_conversation_says_where_it_stops_and_the_rest_opens(opened, store, damage):
    with turnlog.open(store) as log:
        log.conversation("hurt").extend(small_talk(6))
        log.conversation("well").add("user", "garden")
    if damage == "garbled":
        rewrite(store, 4, b'"role"', b'"ro')
    elif damage == "newer version":
        rewrite(store, 4, b'"v":1', b'"v":2')
    else:
        change = "DELETE FROM events" if damage == "missing" else "UPDATE events SET topic = 'x.y'"
        sql(store, f"{change} WHERE originator_version = 4")
    log = opened(store)
    with pytest.raises(turnlog.DamagedEvent, match="hurt stops at event 4"):
        log.find("hurt").history()
    assert [(s.id, bool(s.damage)) for s in log.sessions()] == [("well", False), ("hurt", True)]
    assert [hit.id for hit in log.search("garden")] == ["well", "hurt"]
    log.rebuild()
    assert texts(log.find("well").history()) == ["garden"]
    assert [(p.conversation, p.seq) for p in log.verify().problems] == [("hurt", 4)]


def test_a_newer_format_is_refused_and_left_alone(store):
    turnlog.open(store).close()
    sql(store, "UPDATE format SET version = 99" if "://" in store else "PRAGMA user_version = 99")
    sql(store, "DROP TABLE names")
    with pytest.raises(turnlog.StoreError, match=r"format 99.*upgrade turnlog"):
        turnlog.open(store)
    with pytest.raises(Exception, match="names"):
        sql(store, "SELECT * FROM names")


def test_a_copy_has_equal_chains_and_audits_in_either_direction(opened, store, tmp_path):
    source = opened(str(tmp_path / "source.db"))
    chat = source.conversation("a", user="ann")
    chat.extend(small_talk(100), key="k")
    bodies = [chat.prepare("One").body, chat.fork(id="b").prepare("Two").body]
    source.backup(store)
    opened(store).backup(tmp_path / "back.db")
    for copy in (opened(store), opened(str(tmp_path / "back.db"))):
        assert copy.verify() == source.verify()
        assert copy.sessions() == source.sessions()
        assert [copy.find(id).audit().body for id in "ab"] == bodies
        assert copy.find("a").extend(small_talk(100), key="k") == chat.history()[:100]
    with pytest.raises(turnlog.InvalidInput, match="already"):
        source.backup(store)


def test_a_closed_log_says_so(store):
    with turnlog.open(store) as log:
        chat = log.conversation("a")
        chat.add("user", "Hi")
    with pytest.raises(turnlog.StoreError, match="closed"):
        chat.add("user", "Hello?")
