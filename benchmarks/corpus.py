"""The public conversations that benchmarks and tests read in place, from `TURNLOG_CORPUS`."""

import json
import os
import re
from datetime import UTC, datetime
from pathlib import Path

import yaml


def path(name):
    folder = os.environ.get("TURNLOG_CORPUS")
    if not folder:
        raise SystemExit("set TURNLOG_CORPUS to the folder of public data; see docs/benchmarks.md")
    return Path(folder) / name


def load(name):
    text = path(name).read_text("utf-8")
    if name.endswith(".jsonl"):
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    return yaml.safe_load(text) if name.endswith(".yml") else json.loads(text)


def alternating(texts):
    return [
        {"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)
    ]


def locomo():
    """(messages, questions) for each conversation. Evidence is given as indexes of messages.

    Only the turns and their dates are read: the other fields leak the answers.
    """
    for sample in load("recall/locomo_conversations_0-4.json"):
        talk, messages, index = sample["conversation"], [], {}
        for n in sorted(int(key[8:]) for key in talk if re.fullmatch(r"session_\d+", key)):
            time = datetime.strptime(talk[f"session_{n}_date_time"], "%I:%M %p on %d %B, %Y")
            for turn in talk[f"session_{n}"]:
                index[turn["dia_id"]] = len(messages)
                messages.append(
                    {
                        "role": "user" if turn["speaker"] == talk["speaker_a"] else "assistant",
                        "name": turn["speaker"],
                        "content": turn["text"],
                        "time": time.replace(tzinfo=UTC),
                    }
                )
        questions = []
        for qa in sample["qa"]:
            ids = re.findall(r"D\d+:\d+", " ".join(qa.get("evidence", [])))
            if qa["category"] <= 4 and (evidence := [index[id] for id in ids if id in index]):
                questions.append((qa["question"], evidence))
        yield messages, questions


def beam():
    """(number, messages, questions) for each chat. Evidence is given as indexes of messages."""
    for number in range(1, 20, 2):
        batches = load(f"recall/beam_100k_{number}_chat.json")
        said = [message for batch in batches for turn in batch["turns"] for message in turn]
        index = {message["id"]: n for n, message in enumerate(said)}
        # The text after the arrow is a label of the dataset's.
        messages = [
            {"role": m["role"], "content": m["content"].partition("->->")[0].rstrip()} for m in said
        ]
        questions = []
        for kind in load(f"recall/beam_100k_{number}_questions.json").values():
            for asked in kind:
                ids = set(leaves(asked.get("source_chat_ids"), int))
                if evidence := [index[id] for id in ids if id in index]:
                    questions.append((asked["question"], evidence))
        yield number, messages, questions


def leaves(value, kind):
    """The values of one type, however deep in JSON."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item, kind)]
    return [value] if isinstance(value, kind) else []


def coding_sessions():
    """Claude Code logs, as OpenAI-style messages. What the app added for the user is left out."""
    for file in sorted(path("coding").glob("claude_code_*.jsonl")):
        messages = []
        for line in load(f"coding/{file.name}"):
            is_said = line.get("type") in ("user", "assistant")
            if is_said and not (line.get("isSidechain") or line.get("isMeta")):
                content = line["message"]["content"]
                for block in (
                    [{"type": "text", "text": content}] if isinstance(content, str) else content
                ):
                    _add_block(messages, line["type"], block)
        yield messages


def _add_block(messages, role, block):
    text = block.get("text", "")
    if block["type"] == "tool_result":
        content = block.get("content") or ""
        text = (
            content if isinstance(content, str) else "\n".join(b.get("text", "") for b in content)
        )
        messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": text})
    elif role == "user" and text.strip() and text.strip()[0] not in "<[":
        messages.append({"role": "user", "content": text})
    elif role == "assistant" and block["type"] in ("text", "tool_use"):
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        messages[-1]["content"] += text
        if block["type"] == "tool_use":
            function = {"name": block["name"], "arguments": json.dumps(block["input"])}
            call = {"id": block["id"], "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)


def tau_bench():
    return [run["traj"] for run in load("agents/taubench_airline_gpt4o.json")]


def kdconv():
    return [
        alternating(turn["message"] for turn in talk["messages"])
        for talk in load("dialogue/zh_kdconv_travel_dev.json")
    ]


def texts_by_file():
    """Every message's text and every call's arguments in the dialogue and agent files."""
    mtbench = [f"dialogue/{code}_mtbench_gpt35.jsonl" for code in ("de", "en", "ja", "ru", "zh")]
    talks = {name: [talk["messages"] for talk in load(name)] for name in mtbench}
    for name in ("retail_tool_use_openai", "reasoning_parallel_tools_llamafactory"):
        talks[f"agents/{name}.jsonl"] = [talk["messages"] for talk in load(f"agents/{name}.jsonl")]
    name = "agents/functionchat_korean_tool_dialogs.jsonl"
    talks[name] = [talk["turns"][-1]["query"] for talk in load(name)]
    name = "agents/sweagent_marshmallow_function_calling.traj.json"
    talks[name] = [load(name)["history"]]
    name = "agents/openai_request_with_tool_results.json"
    talks[name] = [load(name)["messages"]]
    talks["agents/taubench_airline_gpt4o.json"] = tau_bench()
    talks["dialogue/zh_kdconv_travel_dev.json"] = kdconv()
    talks["recall/locomo_conversations_0-4.json"] = [messages for messages, _ in locomo()]
    texts = {
        name: [text for talk in found for message in talk for text in _texts(message) if text]
        for name, found in talks.items()
    }
    name = "dialogue/ar_user_prompts.jsonl"
    texts[name] = [row["query"] for row in load(name)]
    name = "dialogue/hi_chatterbot.yml"
    texts[name] = [text for talk in load(name)["conversations"] for text in talk]
    name = "dialogue/ja_realpersonachat.jsonl"
    texts[name] = [turn["text"] for talk in load(name) for turn in talk["utterances"]]
    return texts


def _texts(message):
    content = message.get("content")
    if isinstance(content, list):
        yield from (part.get("value") or part.get("text") for part in content)
    else:
        yield content
    yield from (call["function"]["arguments"] for call in message.get("tool_calls") or ())
