import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import turnlog
from tests.transfer.files import chatgpt, everything, only, talk, texts, write, write_lines


def record(*words, **options):
    return json.dumps({"messages": talk(*words)}, **options)


def places(result):
    return [problem.place for problem in result.problems]


def test_bad_lines_are_reported_with_their_places_and_the_good_ones_load(log):
    lines = [
        record("a").encode(),
        b'{"messages": [{"role": "user", "content": "cut off"},',
        record("b").encode(),
        b"",
        b'{"messages": [{"role": "user", "content": "x"}, {"role": "wizard", "content": "y"}]}',
        b'{"messages": [{"role": "user", "text": "under the wrong name"}]}',
        record("café", ensure_ascii=False).encode("cp1252"),
        b"42",
        record("c").encode(),
        b'{"messages": [{"role": "us',
    ]
    Path("file").write_bytes(b"\n".join(lines))

    result = log.import_file("file")

    assert everything(log) == [["a"], ["b"], ["c"]]
    assert places(result) == [f"line {n}" for n in (2, 5, 6, 7, 8, 10)]
    assert "message 2: the role must be" in result.problems[1].problem
    assert "UTF-8" in result.problems[3].problem


def test_an_array_goes_on_after_a_broken_item(log):
    looped = chatgpt("a1>q1 q1>a1", "a1")
    write([{"messages": talk("a")}, {"messages": talk("BREAK")}, looped, {"messages": talk("b")}])
    Path("file.json").write_text(Path("file.json").read_text().replace('"BREAK"', "BREAK"))

    result = log.import_file("file.json")

    assert everything(log) == [["a"], ["b"]]
    assert [place.partition(", ")[2] for place in places(result)] == ["item 2", "item 3"]


def test_a_download_that_was_cut_off_gives_what_it_has_and_says_so(log):
    Path("file").write_text(f"[{record('a')}, {record('b')[:-9]}")

    (problem,) = log.import_file("file").problems

    assert everything(log) == [["a"]]
    assert "the file ends in the middle" in problem.problem


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"a,b\n" * 200_000, b'{"a": 1}', b"PK\3\4", b"\xff\xfe\0"], ids=range(6)
)
def test_a_file_of_no_known_format_is_refused_by_name(log, content):
    Path("odd").write_bytes(content)

    with pytest.raises(turnlog.InvalidInput, match=r"^odd: "):
        log.import_file("odd")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_survives_as_editors_save_it(log, encoding):
    words = ["你好 \u2028 \x85", "half \ud83d an emoji", "\x00\x1b[2J"]
    lines = record(words[0], ensure_ascii=False), record(*words[1:])
    Path("file").write_bytes("\r\n".join(lines).encode(encoding))

    assert log.import_file("file").ok
    assert everything(log) == [words[:1], ["half \ufffd an emoji", words[2]]]


def test_half_an_emoji_is_replaced_in_parts_and_titles_too(log):
    export = chatgpt("root>q1", "q1", title="\ud83d")
    export["mapping"]["q1"]["message"]["content"]["parts"] = ["\ud83d", {"odd": "\ud83d"}]

    assert log.import_file(write(export)).ok
    assert (only(log).title, texts(only(log))) == ("\ufffd", ["\ufffd"])


def test_a_long_record_may_name_its_prompt_after_its_messages(log):
    words = [f"{n} {'é' * 3_000}" for n in range(300)]

    log.import_file(write({"messages": talk(*words), "system": "Last", "id": "long"}))

    assert (log.find("long").system, texts(only(log))) == ("Last", words)


def test_progress_is_told_while_one_long_record_is_read(log):
    file, told = write({"messages": talk(*["word " * 1_000] * 1_000)}), []

    log.import_file(file, progress=lambda done, total: told.append(done / total))

    assert 0 < told[0] < told[1] < told[-1] == 1


def peak_megabytes(*arguments):
    """Of the real command, and what it said. The peak is read from a process that only waits."""
    waiter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", waiter, sys.executable, "-m", "turnlog", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return int(done.stdout) / 2 ** (20 if sys.platform == "darwin" else 10), done.stderr


def test_one_huge_conversation_goes_in_and_out_in_less_memory_than_its_size(log):
    with open("huge.json", "w") as file:
        json.dump({"messages": talk(*["word " * 10_000] * 3_000)}, file)

    for arguments in (["import", "huge.json"], ["export"]):
        peak, complaints = peak_megabytes(*arguments, "--db", "chat.db")
        assert (peak < 130, complaints) == (True, "")
    assert only(log).message_count == 3_000


@pytest.mark.parametrize("depth", [200, 1_000_000])
def test_deep_nesting_is_refused_and_the_next_record_loads(log, depth):
    deep = f'{{"messages": {json.dumps(talk("a"))}, "x": {"[" * depth}{"]" * depth}}}'
    Path("file").write_text(f"{deep}\n{record('b')}\n")

    (problem,) = log.import_file("file").problems

    assert (problem.problem, everything(log)) == ("it is nested more than 128 deep", [["b"]])


def test_an_endless_record_is_refused_in_bounded_memory_and_the_next_one_loads(log):
    with open("file", "w") as file:
        file.writelines(['{"messages": [{"content": "', *["x" * 2**20] * 70, f"\n{record('b')}"])

    peak, complaints = peak_megabytes("import", "file", "--db", "chat.db")

    assert "line 1: it is over the limit of 67,108,864 characters" in complaints
    assert (peak < 400, everything(log)) == (True, [["b"]])


def test_a_file_over_the_limit_is_refused_unread(log):
    with open("sparse", "wb") as file:
        file.truncate(16 * 2**30 + 1)

    with pytest.raises(turnlog.LimitExceeded, match="17,179,869,184"):
        log.import_file("sparse")


def test_a_zip_that_expands_beyond_reason_is_refused_unread(log):
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", b" " * 65 * 2**20)

    with pytest.raises(turnlog.LimitExceeded, match="200 times its size"):
        log.import_file("bomb.zip")


def test_a_damaged_member_of_a_zip_is_named_and_the_others_load(log):
    with zipfile.ZipFile("logs.zip", "w") as archive:
        archive.writestr("one.jsonl", record("spoiled"))
        archive.writestr("two.jsonl", record("b"))
    Path("logs.zip").write_bytes(Path("logs.zip").read_bytes().replace(b"spoiled", b"SPOILED"))

    assert (places(log.import_file("logs.zip")), everything(log)) == (["one.jsonl"], [["b"]])


def test_the_command_loads_what_it_can_and_fails_for_the_rest(cli, log):
    write_lines([{"messages": talk("a")}, {"messages": [{"role": "\x1b[2J", "content": ""}]}])

    done = cli("import", "missing.json", "file.jsonl", "--user", "ann", status=1)

    assert "cannot read missing.json" in done.err
    assert "file.jsonl: line 2: message 1" in done.err
    assert "\x1b" not in done.err
    assert "1 new" in done.out
    assert only(log).user == "ann"


def test_the_command_reads_a_pipe_and_reports_as_json(cli):
    done = cli("import", "/dev/stdin", "--json", input=record("a", "b").encode())

    (result,) = json.loads(done.out)
    assert (result["ok"], result["formats"], result["messages"]) == (True, ["openai"], 2)
