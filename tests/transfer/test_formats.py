import json
import zipfile
from datetime import UTC, datetime

import pytest

import turnlog
from tests.transfer.files import (
    START,
    chatgpt,
    everything,
    only,
    said,
    talk,
    texts,
    write,
    write_lines,
)
from turnlog import Reasoning, TextPart, ToolCall, ToolResult

CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a":1}'}}
USE = {"type": "tool_use", "id": "c1", "name": "add", "input": {"a": 1}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "2"}]}
OPENAI = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Add"},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "2"},
]
LANGCHAIN = [
    ("system", {"content": "Be brief."}),
    ("human", {"content": "Add"}),
    ("ai", {"content": [USE], "tool_calls": [{"name": "add", "args": {"a": 1}, "id": "c1"}]}),
    ("tool", {"content": "2", "tool_call_id": "c1"}),
]
SAME_TALK = {
    "openai list": OPENAI,
    "openai request": {"model": "m", "messages": OPENAI},
    "openai batch": {"custom_id": "1", "body": {"messages": OPENAI}},
    "openai under another name": [{"role": "pirate", "conversation": OPENAI}],
    "openai legacy": [
        *OPENAI[:2],
        {"role": "assistant", "content": None, "function_call": CALL["function"]},
        {"role": "function", "name": "add", "content": 2},
    ],
    "openai responses": {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Add"}]},
            {"type": "function_call", "call_id": "c1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": "2"},
        ],
    },
    "anthropic request": {
        "messages": [
            {"role": "user", "content": "Add"},
            {"role": "assistant", "content": [USE]},
            {"role": "user", "content": [RESULT]},
        ],
        "system": [{"type": "text", "text": "Be brief."}],
    },
    "sharegpt tools": [
        {
            "system": "Be brief.",
            "conversations": [
                {"from": "human", "value": "Add"},
                {"from": "function_call", "value": '{"name": "add", "arguments": {"a": 1}}'},
                {"from": "observation", "value": "2"},
            ],
        }
    ],
    "langchain dicts": [{"type": kind, "data": data} for kind, data in LANGCHAIN],
    "langchain models": [{"type": kind, **data} for kind, data in LANGCHAIN],
    "langchain dumpd": [
        {"lc": 1, "type": "constructor", "id": ["schema", f"{kind.title()}Message"], "kwargs": data}
        for kind, data in LANGCHAIN
    ],
}


@pytest.mark.parametrize("shape", SAME_TALK)
def test_one_talk_reads_the_same_in_every_listed_format(log, shape):
    result = log.import_file(write(SAME_TALK[shape], "no-extension"))

    chat = only(log)
    assert (result.ok, result.formats) == (True, [shape.split()[0]])
    assert chat.system == "Be brief."
    assert said(chat) == [("user", "Add"), ("assistant", ""), ("tool", "2")]
    assert [(c.name, c.arguments) for c in chat.history()[1].tool_calls] == [("add", '{"a":1}')]
    assert [m["role"] for m in chat.context().messages] == ["system", "user", "assistant", "tool"]


def test_lines_may_be_conversations_lists_or_single_messages(log):
    log.import_file(write_lines([{"messages": talk("a", "b")}, talk("c"), talk("d", "e")]))
    log.import_file(write_lines(talk("f", "g", "h")))
    log.import_file(
        write_lines([{**m, "session_id": m["content"][0]} for m in talk("i1", "j", "i2")])
    )

    assert everything(log) == [["a", "b"], ["c"], ["d", "e"], ["f", "g", "h"], ["i1", "i2"], ["j"]]


def test_fields_that_we_have_no_place_for_are_kept_or_counted(log):
    message = {
        "role": "user",
        "content": "Hi",
        "weight": 0,
        "timestamp": "2024-05-01T12:00:00+02:00",
    }
    record = {"messages": [message], "reward": 1.0, "tools": [{"name": "add"}], "info": {"a": 1}}

    result = log.import_file(write(record))

    (stored,) = only(log).history()
    assert (stored.metadata, stored.time) == ({"weight": 0}, datetime(2024, 5, 1, 10, tzinfo=UTC))
    assert only(log).metadata == {"reward": 1.0, "tools": [{"name": "add"}]}
    assert result.passed_over == {"'info' fields": 1}


def test_an_imported_conversation_has_no_requests_and_the_audit_says_why(log):
    log.import_file(write([chatgpt("root>q1 q1>a1", "a1")]))

    assert only(log).requests() == []
    with pytest.raises(turnlog.NotFound, match="imported from chatgpt"):
        only(log).audit()


def test_chatgpt_shows_the_branch_last_seen_and_keeps_the_others_in_the_record(log):
    edges = "root>q1 q1>a1 a1>q2 q2>a2 q2>a2b a1>q3 q3>a3 q1>a1b"

    result = log.import_file(write([chatgpt(edges, "a2")]))

    chat = log.find("c1")
    record = {event.text: event for event in chat.events(of=[turnlog.MessageAdded])}
    assert (chat.title, texts(chat)) == ("Trip", ["q1", "a1", "q2", "a2"])
    assert (result.messages, result.branched, chat.message_count) == (4, 4, 4)
    assert [m.at for m in chat.history()] == [(START + n) * 1000 for n in range(4)]
    assert texts(chat.fork(record["a3"].seq)) == ["q1", "a1", "q3", "a3"]


def test_chatgpt_with_no_current_node_shows_the_newest_branch(log):
    log.import_file(write(chatgpt("root>q1 q1>a1 q1>a2", None)))

    assert texts(only(log)) == ["q1", "a2"]


def test_chatgpt_instructions_thoughts_calls_and_pictures_find_their_places(log):
    export = chatgpt("root>q0 q0>q1 q1>a1 a1>a2 a2>t t>a3", "a3")
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://1"}
    spoken = {"content_type": "audio_transcription", "text": "Look"}
    changes = {
        "q0": {"content": {"content_type": "user_editable_context", "user_instructions": "Rhyme"}},
        "q1": {"content": {"content_type": "multimodal_text", "parts": [picture, spoken]}},
        "a1": {"content": {"content_type": "thoughts", "thoughts": [{"content": "Hm"}]}},
        "a2": {"content": {"content_type": "code", "text": "1+1"}, "recipient": "python"},
        "t": {"content": {"content_type": "execution_output", "text": "2"}},
    }
    changes["t"]["author"] = {"role": "tool", "name": "python"}
    for id, change in changes.items():
        export["mapping"][id]["message"] |= change

    log.import_file(write([export]))

    chat = only(log)
    question, thought, call, result, _ = chat.history()
    assert (chat.system, question.text) == ("Rhyme", "Look")
    assert json.loads(question.parts[0].data) == picture
    assert thought.parts == (Reasoning(text="Hm"),)
    assert call.parts == (ToolCall(name="python", arguments="1+1"),)
    assert result.parts == (ToolResult(name="python", text="2"),)
    assert "file-service" not in str(chat.context().messages)


def test_an_accounts_conversations_are_listed_by_their_last_activity(log):
    newest_first = [chatgpt("root>q1", "q1", id=f"c{n}", start=START + n) for n in (3, 1, 2)]

    log.import_file(write(newest_first))

    assert [session.id for session in log.sessions()] == ["c3", "c2", "c1"]


def test_a_zip_as_downloaded_gives_the_conversations_of_all_its_parts(log):
    with zipfile.ZipFile("export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for n in range(2):
            export = [chatgpt(f"root>q{n}", f"q{n}", id=f"c{n}")]
            archive.writestr(f"data/conversations-00{n}.json", json.dumps(export))
        archive.writestr("user.json", '{"email": "ann@example.com"}')
        archive.writestr("__MACOSX/data/._conversations-000.json", b"\0\5\26\7")

    assert log.import_file("export.zip").ok
    assert everything(log) == [["q0"], ["q1"]]


def claude(id, sender, second, **fields):
    time = f"2024-10-17T03:00:{second:02}Z"
    return {"uuid": id, "sender": sender, "text": id, "created_at": time, **fields}


def test_claude_ai_messages_are_put_in_order_even_where_they_share_a_time(log):
    messages = [
        ("a2", "assistant", 9),
        ("q2", "human", 9),
        ("q1", "human", 1),
        ("a1", "assistant", 1),
    ]

    log.import_file(
        write([{"uuid": "u", "name": "Sums", "chat_messages": [claude(*m) for m in messages]}])
    )

    assert (log.find("u").title, texts(log.find("u"))) == ("Sums", ["q1", "a1", "q2", "a2"])


def test_claude_ai_follows_parents_and_keeps_tools_and_attachments(log):
    blocks = [USE, RESULT, {"type": "text", "text": "Two"}]
    notes = [{"file_name": "notes.txt", "extracted_content": "1+1"}]
    messages = [
        claude("q1", "human", 1, parent_message_uuid="00000000", attachments=notes),
        claude("a1", "assistant", 2, parent_message_uuid="q1"),
        claude("a2", "assistant", 3, parent_message_uuid="q1", content=blocks),
    ]

    result = log.import_file(write({"uuid": "u", "chat_messages": messages}))

    question = ("user", "q1\n[Attachment: notes.txt]\n1+1")
    assert said(only(log)) == [question, ("assistant", ""), ("tool", "2"), ("assistant", "Two")]
    assert result.branched == 1


def line(id, parent, kind, content=None, reply=None, **fields):
    message = {"message": {"role": kind, "content": content, "id": reply}} if content else {}
    return {"type": kind, "uuid": id, "parentUuid": parent, "sessionId": "s", **message, **fields}


def test_claude_code_joins_a_replys_lines_and_keeps_the_results_of_parallel_calls(log):
    lines = [
        line("1", None, "user", "Add twice"),
        line("2", "1", "assistant", [{"type": "text", "text": "Sure"}], "m1"),
        line("3", "2", "assistant", [USE], "m1"),
        line("4", "3", "assistant", [{**USE, "id": "c2"}], "m1"),
        line("5", "3", "progress"),
        line("6", "3", "user", [RESULT]),
        line("7", "4", "user", [{**RESULT, "tool_use_id": "c2", "is_error": True}]),
        line("8", "6", "system", content=None, subtype="note") | {"content": "hook ran"},
        line("9", "8", "assistant", "Done", "m2"),
        {"type": "custom-title", "customTitle": "Sums", "sessionId": "s"},
    ]

    result = log.import_file(write_lines(lines))

    _, reply, first, second, done = log.find("s").history()
    assert [type(part) for part in reply.parts] == [TextPart, ToolCall, ToolCall]
    assert (first.parts[0].outcome, second.parts[0].outcome, done.text) == ("ok", "error", "Done")
    assert (only(log).title, only(log).system, result.branched) == ("Sums", "", 0)
    assert result.passed_over == {"'progress' lines": 1, "'system' lines": 1}


def test_a_message_is_not_passed_over_for_how_its_labels_are_spelled(log):
    lines = [line("1", None, "user", [{"type": "Text ", "text": "q1"}]) | {"type": "prompt"}]

    log.import_file(write_lines([*lines, line("2", "1", "Assistant", "a1")]))
    log.import_file(write([{"role": "User ", "content": [{"type": "TEXT", "text": "q2"}]}]))

    assert everything(log) == [["q1", "a1"], ["q2"]]


def test_claude_code_follows_rewinds_and_compactions_and_keeps_subagents_apart(log):
    lines = [
        line("1", None, "user", "q1"),
        line("2", "1", "assistant", "a1"),
        line("3", "2", "user", "regretted"),
        line("4", "2", "user", "q2"),
        line("5", None, "system", logicalParentUuid="4", subtype="compact_boundary"),
        line("6", "5", "user", "q3"),
        line("7", None, "user", "errand", isSidechain=True, agentId="x"),
        line("8", "7", "assistant", "run", isSidechain=True, agentId="x"),
    ]

    assert log.import_file(write_lines(lines)).branched == 1
    assert texts(log.find("s")) == ["q1", "a1", "q2", "q3"]
    assert texts(log.find("s-x")) == ["errand", "run"]
