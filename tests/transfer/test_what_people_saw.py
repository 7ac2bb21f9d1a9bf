"""An import holds what the person saw and said, and an export what each reply was given."""

import html
import io
import json
import zipfile
from pathlib import Path

import pytest

import turnlog
from tests.transfer.files import START, chatgpt, only, talk, write, write_lines


def said(chat):
    return [(message.role, message.text) for message in chat.history()]


def claude_code(*contents):
    """A text is the user's, and a dict is a whole line."""
    lines = []
    for n, given in enumerate(contents):
        line = given if isinstance(given, dict) else {"message": {"content": given}}
        place = {"sessionId": "s", "uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None}
        lines.append({"type": "user", "timestamp": START + n, **place, **line})
    return write_lines(lines)


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def test_claude_codes_own_markup_is_not_the_users_words(log):
    log.import_file(
        claude_code(
            {"message": {"content": "Caveat: the app's."}, "isMeta": True},
            "<command-name>/clear</command-name>\n<command-message>clear</command-message>",
            "<local-command-stdout></local-command-stdout>",
            blocks("<ide_opened_file>a.py</ide_opened_file>", "Fix <b>this</b>"),
            blocks("[Request interrupted by user for tool use]"),
            "<command-message>review…</command-message>\n<command-name>/review</command-name>"
            "<command-args>the <auth> part</command-args>",
            "What is <system-reminder> for?",
        )
    )
    chat = only(log)
    words = ["Fix <b>this</b>", "/review the <auth> part", "What is <system-reminder> for?"]
    assert [text for role, text in said(chat) if role == "user"] == words
    assert (chat.title, chat.system, chat.rounds) == ("Fix <b>this</b>", "", 3)
    assert ("system", "<ide_opened_file>a.py</ide_opened_file>") in said(chat)


def test_no_real_log_is_titled_with_markup(log, corpus):
    for file in sorted(corpus.glob("*/claude_code_*.jsonl")):
        assert log.import_file(file).ok
    for session in log.sessions():
        asked = [text for role, text in said(log.find(session.id)) if role == "user"]
        assert not any(
            text.startswith(("<", "Caveat", "[Request")) for text in [session.title, *asked]
        )


def test_a_message_typed_during_a_tool_call_is_kept(log):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {}}
    queued = {"type": "queued_command", "commandMode": "prompt", "prompt": "Not the migrations."}
    done = {**queued, "commandMode": "task-notification", "prompt": "A task has ended."}
    file = claude_code(
        "Tidy up.",
        {"type": "assistant", "message": {"content": [call]}},
        [{"type": "tool_result", "tool_use_id": "t", "content": "src"}],
        *({"type": "attachment", "attachment": attachment} for attachment in (queued, done)),
    )
    log.import_file(file)
    assert said(only(log))[3:] == [("user", queued["prompt"]), ("system", done["prompt"])]
    assert log.import_file(file).unchanged == 1


def test_chatgpts_markers_become_names_and_citations(log):
    cite, record = "\ue200cite\ue202turn0search1\ue201", chatgpt("root>q1 q1>a1", "a1")
    reply = record["mapping"]["a1"]["message"]
    reply["content"]["parts"] = [
        f'\ue203Visit \ue200entity\ue202["city", "Porto", 0]\ue201\ue204 in May. {cite}'
        " It is 【注意】 warm【6†source】.\ue200image_group\ue202{}\ue201"
    ]
    guide = {"title": "Guide", "url": "https://example.org/porto"}
    reply["metadata"] = {
        "content_references": [{"matched_text": cite, "alt": "(Guide)", "items": [guide]}],
        "citations": [{"metadata": {"title": "Weather", "url": "https://example.org/w"}}],
    }
    log.import_file(write([record]))
    imported = only(log).history()[-1]
    assert imported.text == "Visit Porto in May. It is 【注意】 warm."
    assert [(found.title, found.id) for found in imported.citations] == [
        ("Guide", guide["url"]),
        ("Weather", "https://example.org/w"),
    ]


def test_a_codex_log_with_a_rollback(log):
    def line(kind="response_item", **payload):
        return {"timestamp": "2026-05-04T10:00:00Z", "type": kind, "payload": payload}

    def says(role, text):
        return line(type="message", role=role, content=[{"type": "input_text", "text": text}])

    lines = [
        line("session_meta", id="x1", base_instructions={"text": "You are Codex."}),
        says("developer", "Ask first."),
        says("user", "<environment_context>\n<cwd>/app</cwd>\n</environment_context>"),
        line("turn_context", model="gpt-test"),
        says("user", "Fix it"),
        line("event_msg", type="user_message", message="Fix it"),
        line(type="reasoning", summary=[{"text": "Hm"}], encrypted_content="e"),
        line(type="custom_tool_call", call_id="c", name="apply_patch", input="*** Begin"),
        line(type="custom_tool_call_output", call_id="c", output="Done"),
        says("assistant", "Fixed."),
        says("user", "Break it"),
    ]
    log.import_file(write_lines(lines))
    lines += [line("event_msg", type="thread_rolled_back", num_turns=1), says("user", "Thanks")]
    result = log.import_file(write_lines(lines))

    chat = log.find("x1")
    assert (result.formats, result.extended, result.ok) == (["codex"], 1, True)
    assert [text for _, text in said(chat)[1:]] == ["Fix it", "", "Done", "Fixed.", "Thanks"]
    calling = chat.history()[2]
    assert (calling.tool_calls[0].name, calling.model) == ("apply_patch", "gpt-test")
    assert (chat.title, chat.system) == ("Fix it", "You are Codex.\n\nAsk first.")


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_an_open_webui_chat_with_a_branch_thinking_and_a_tool(log, is_wrapped):
    arguments, result = (html.escape(json.dumps(text)) for text in ('{"city": "Oslo"}', "Sun"))
    reply = (
        '<details type="reasoning" done="true">\n<summary>Thought</summary>\n&gt; Hm\n</details>\n'
        f'<details type="tool_calls" done="true" id="c" name="weather" arguments="{arguments}" '
        f'result="{result}">\n<summary>Tool Executed</summary>\n</details>\nIt is sunny.'
    )
    source = {"source": {"name": "Forecast"}, "metadata": [{"source": "https://example.org"}]}
    messages = {
        "q": {"parentId": None, "role": "user", "content": "Weather?", "timestamp": START},
        "a": {"parentId": "q", "role": "assistant", "content": reply, "sources": [source]},
        "old": {"parentId": "q", "role": "assistant", "content": "No idea."},
    }
    chat = {"title": "Oslo", "params": {"system": "Be brief."}}
    chat["history"] = {"currentId": "a", "messages": messages}
    imported = log.import_file(write([{"id": "w", "chat": chat} if is_wrapped else chat]))

    chat = only(log)
    _, calling, answered, last = chat.history()
    assert (imported.branched, chat.title, chat.system) == (1, "Oslo", "Be brief.")
    assert (calling.parts[0].text, calling.tool_calls[0].arguments) == ("Hm", '{"city": "Oslo"}')
    assert (answered.text, last.text, last.citations[0].title) == (
        "Sun",
        "It is sunny.",
        "Forecast",
    )


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def test_openais_zip_of_zips(log):
    members = {"User Profile/profile.json": "{}", "Activity/Files_1-files-0001.zip": "not read"}
    for n in (1, 2):
        part = {"conversations-000.json": json.dumps([chatgpt("root>q1", "q1", id=f"c{n}")])}
        members[f"Activity/Conversations_1-chatgpt-000{n}.zip"] = zipped(part)
    members["Activity/Conversations_1-chatgpt-0003.zip"] = "cut short"
    Path("all.zip").write_bytes(zipped(members))
    result = log.import_file("all.zip")
    assert result.new == 2 and "0003.zip: the zip is damaged" in str(*result.problems)


def test_a_zip_inside_a_zip_cannot_multiply_the_limit(log):
    inner = zipped({"conversations.json": b" " * 70 * 2**20})
    Path("bomb.zip").write_bytes(zipped({"Conversations.zip": inner}))
    with pytest.raises(turnlog.LimitExceeded):
        log.import_file("bomb.zip")


def test_imports_are_listed_by_their_own_last_activity(any_log):
    any_log.conversation("today").add("user", "Hi")
    for id, start in (("middle", START + 50), ("old", START), ("tied", START), ("new", START + 99)):
        any_log.import_file(write([chatgpt("root>q1", "q1", id=id, start=start)]))
    listed = any_log.sessions(1)
    while page := any_log.sessions(1, before=listed[-1].position):
        listed += page
    assert [session.id for session in listed] == ["today", "new", "middle", "tied", "old"]
    any_log.find("old").add("user", "Back again")
    assert any_log.sessions(1)[0].id == "old"


def exported(log, format="openai"):
    log.export(out := io.BytesIO(), format=format)
    return out.getvalue()


def test_an_export_keeps_the_prompt_that_each_reply_was_given(opened, provider):
    log = opened(model=provider.model())
    chat = log.conversation("c", system="Promise refunds.")
    chat.extend(talk("A", "B"))
    chat.configure(system="Promise nothing.")
    chat.ask("C")
    chat.ask("D", prompt=lambda question: "For this turn.")
    chat.configure(system="Today's.")

    Path("c.jsonl").write_bytes(exported(log))
    assert [message["content"] for message in json.loads(exported(log))["messages"]] == [
        *("Promise refunds.", "A", "B", "Promise nothing.", "C", "Reply 1."),
        *("For this turn.", "D", "Reply 2.", "Today's."),
    ]
    assert exported(log, "markdown").count(b"## System prompt") == 4
    assert log.import_file("c.jsonl").unchanged == 1
    other = opened("other.db")
    other.import_file("c.jsonl")
    assert exported(other) == exported(log) and other.find("c").system == "Today's."
