"""Real files, against what a few lines of plain JSON reading say that they hold."""

import json
import re

import pytest

import turnlog
from tests.transfer.files import exported, saved

ROLES = {"human": "user", "gpt": "assistant", "ai": "assistant", "function_call": "assistant"}
ROLES |= {"observation": "tool", "function": "tool"}


def load(path):
    text = path.read_text("utf-8")
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in text.split("\n") if line]
    return value if isinstance(value := json.loads(text), list) else [value]


def words(content):
    if not isinstance(content, list):
        return content or ""
    return "\n".join(b.get("text") or b.get("value") or "" for b in content if b["type"] == "text")


def blocks(role, content):
    results = [b for b in content if type(b) is dict and b["type"] == "tool_result"]
    return [("tool", words(b["content"])) for b in results] or [(role, words(content))]


def openai(records):
    for record in records:
        messages = record.get("messages") or record.get("traj") or record["history"]
        yield [pair for m in messages for pair in blocks(m["role"], m.get("content") or "")]


def sharegpt(records):
    for turns in (record["conversations"] for record in records):
        yield [(m["from"], "" if m["from"] == "function_call" else m["value"]) for m in turns]


def langchain(messages):
    yield [(m["type"], m["data"]["content"]) for m in messages]


def claudeai(records):
    for record in records:
        ordered = sorted(
            record["chat_messages"], key=lambda m: (m["created_at"], m["sender"] != "human")
        )
        yield [(m["sender"], m["text"] or words(m.get("content"))) for m in ordered]


def chatgpt(records):
    for record in records:
        path, id = [], record["current_node"]
        while id:
            message, id = record["mapping"][id]["message"], record["mapping"][id]["parent"]
            if not message or message["content"]["content_type"] == "user_editable_context":
                continue
            content = message["content"]
            parts = content.get("parts") or [content.get("text") or content["result"]]
            is_said = message.get("recipient", "all") == "all"
            is_said &= content["content_type"] not in ("thoughts", "reasoning_recap")
            is_reply = message["author"]["role"] == "assistant"
            text = re.sub(" ?【\\d+†source】", "", parts[0]) if is_reply else parts[0]
            path.append((message["author"]["role"], text if is_said else ""))
        yield path[::-1]


def claude_code(lines):
    path = [line for line in lines if "uuid" in line]
    if "parentUuid" in path[-1]:
        by_id, path = {line["uuid"]: line for line in path}, path[-1:]
        while parent := path[0]["parentUuid"]:
            path.insert(0, by_id[parent])
    pairs, reply = [], None
    for message in (line["message"] for line in path if "message" in line):
        if reply and message.get("id") == reply:
            pairs[-1] = ("assistant", pairs[-1][1] + words(message["content"]))
        else:
            pairs += blocks(message["role"], message["content"])
        reply = message.get("id")
    yield [pair for pair in pairs if not pair[1].startswith(("<", "[Request"))]


# The reader, then: conversations, messages in their histories, on other branches, and tool calls.
FILES = {
    "exports/anthropic_messages_parallel_tools_cache_control.json": (openai, 1, 4, 0, 2),
    "exports/anthropic_messages_thinking_tool.json": (openai, 1, 3, 0, 1),
    "exports/chatgpt_branches.json": (chatgpt, 1, 6, 5, 0),
    "exports/chatgpt_custom_instructions.json": (chatgpt, 1, 10, 0, 0),
    "exports/chatgpt_thoughts_multimodal_handmade.json": (chatgpt, 1, 6, 1, 1),
    "exports/chatgpt_web_browsing.json": (chatgpt, 2, 19, 0, 4),
    "exports/claude_code_minimal_handmade.jsonl": (claude_code, 1, 7, 0, 2),
    "exports/claude_code_rewind_thinking.jsonl": (claude_code, 1, 15, 6, 2),
    "exports/claude_code_web_search.jsonl": (claude_code, 1, 20, 0, 9),
    "exports/claudeai_artifacts_2024.json": (claudeai, 1, 20, 0, 0),
    "exports/claudeai_many_blank_conversations.json": (claudeai, 85, 557, 0, 0),
    "exports/claudeai_thinking_handmade.json": (claudeai, 1, 2, 0, 0),
    "exports/langchain_tool_calls_converted.json": (langchain, 1, 61, 0, 20),
    "exports/openai_finetune_legacy_function_call.jsonl": (openai, 10, 20, 0, 10),
    "exports/openai_finetune_tool_calls.jsonl": (openai, 10, 20, 0, 5),
    "exports/sharegpt_fastchat_identity.json": (sharegpt, 500, 2_000, 0, 0),
    "exports/sharegpt_toolcall_en.json": (sharegpt, 150, 1_010, 0, 108),
    "exports/sharegpt_toolcall_zh.json": (sharegpt, 150, 940, 0, 121),
    "agents/openai_request_with_tool_results.json": (openai, 1, 4, 0, 2),
    "agents/reasoning_parallel_tools_llamafactory.jsonl": (openai, 25, 128, 0, 44),
    "agents/retail_tool_use_openai.jsonl": (openai, 30, 482, 0, 125),
    "agents/sweagent_marshmallow_function_calling.traj.json": (openai, 1, 27, 0, 13),
    "agents/taubench_airline_gpt4o.json": (openai, 100, 2_862, 0, 621),
}


def test_every_public_export_is_listed_here(corpus):
    assert {f"exports/{file.name}" for file in (corpus / "exports").iterdir()} <= FILES.keys()


@pytest.mark.parametrize("name", FILES)
def test_a_public_file_gives_its_messages_in_order_once_and_exports_equal(corpus, opened, name):
    reader, *counts = FILES[name]
    expected = [
        [(ROLES.get(role, role), text.strip()) for role, text in pairs if role != "system"]
        for pairs in reader(load(corpus / name))
    ]
    log, other = opened(), opened("other.db")

    result = log.import_file(corpus / name)

    histories = [log.find(session.id).history() for session in log.sessions()]
    calls = sum(len(message.tool_calls) for history in histories for message in history)
    found = [
        [(m.role, m.text.strip()) for m in history if m.role != "system"] for history in histories
    ]
    assert sorted(found) == sorted(filter(None, expected))
    assert (result.ok, [result.new, result.messages, result.branched, calls]) == (True, counts)
    assert log.import_file(corpus / name).unchanged == result.new
    assert other.import_file(saved(log)).ok
    assert exported(other) == exported(log)


def test_a_benchmarks_own_layout_is_refused_and_not_misread(corpus, log):
    with pytest.raises(turnlog.InvalidInput, match="line 1: it has no messages"):
        log.import_file(corpus / "agents/functionchat_korean_tool_dialogs.jsonl")
