"""What the default context holds of long assistant chats and real coding sessions, beside a window
of the newest messages and beside masking old results. It calls no chat model."""

import argparse
import json
import re
import tempfile
from collections import Counter, defaultdict
from functools import lru_cache
from statistics import mean

import turnlog
from benchmarks import corpus
from turnlog.engine.model.patches import shared_length

BUDGET = 16_000
BEAM_TUNED_ON = (1, 5, 9, 11, 15, 19)
RESULTS_UNMASKED = 10
estimate = lru_cache(4_096)(turnlog.estimate)


def flat(text):
    return " ".join(text.split())


def arguments_of(message):
    calls = [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls", ())]
    return "\n".join(corpus.leaves(calls, str))


def text_of(messages):
    return "\n".join(f"{m['content'] or ''}\n{arguments_of(m)}" for m in messages)


def window(history, budget=BUDGET):
    kept = []
    for message in reversed(history):
        if (budget := budget - estimate(text_of([message])) - 8) < 0:
            break
        kept.append(message)
    return kept[::-1]


def masking(history):
    results = [message for message in history if message["role"] == "tool"]
    masked = set(map(id, results[:-RESULTS_UNMASKED]))
    return window([m | {"content": "(omitted)"} if id(m) in masked else m for m in history])


def share_held(message, seen):
    """By the length of its sentences that are there."""
    sentences = map(flat, re.split(r"(?<=[.!?])\s+|\n", message["content"]))
    telling = [sentence for sentence in sentences if len(sentence) >= 20] or [
        flat(message["content"])
    ]
    return sum(len(sentence) for sentence in telling if sentence in seen) / sum(map(len, telling))


def beam_row(name, budget, context_for):
    shares, of_replies = defaultdict(list), []
    for number, messages, questions in corpus.beam():
        context = context_for(number, messages, budget)
        for question, evidence in questions:
            seen = flat(text_of(context(question)))
            held = {n: share_held(messages[n], seen) for n in evidence}
            shares[number in BEAM_TUNED_ON].append(mean(held.values()))
            of_replies += [held[n] for n in evidence if messages[n]["role"] == "assistant"]
    figures = (mean(shares[True] + shares[False]), mean(shares[False]), mean(of_replies))
    print(f"| {name} | {budget:,} |", " | ".join(f"{figure:.3f}" for figure in figures), "|")


def ours(log):
    def context_for(number, messages, budget):
        chat = log.conversation(str(number), policy=turnlog.Policy(max_tokens=budget))
        if not chat.message_count:
            chat.extend(messages)
            log.catch_up()
        return lambda question: chat.context(question).messages

    return context_for


def newest(_, messages, budget):
    return lambda question: window([*messages, {"role": "user", "content": question}], budget)


def identifiers(text):
    words = set(re.findall(r"[A-Za-z_]\w{3,}", text, re.ASCII))
    return {word for word in words if re.search(r"[^_]_+[^_]|[a-z][A-Z]|\d", word)}


def score_step(tally, history, call, seen):
    """The agent's next call shows what it needed."""
    past, flat_seen = text_of(history), flat(seen)
    said = [flat(m["content"])[:200] for m in history if m["role"] == "user"]
    lines = {line for line in map(str.strip, call.splitlines()) if len(line) >= 20 and line in past}
    tally.update(said=sum(text in flat_seen for text in said), of_said=len(said))
    tally.update(lines=sum(flat(line) in flat_seen for line in lines), of_lines=len(lines))
    if reused := identifiers(call) & identifiers(past):
        tally.update(names=reused <= identifiers(seen), of_names=1)


def play(messages, build, tally):
    last = ""
    for n, step in enumerate(messages):
        if n and step["role"] == "assistant":
            seen = text_of(build(messages[:n]))
            tally["billed"] += estimate(seen) - 0.9 * estimate(seen[: shared_length(seen, last)])
            if estimate(text_of(messages[:n])) > BUDGET:
                score_step(tally, messages[:n], arguments_of(step), seen)
            last = seen


def prepared(chat):
    def build(history):
        chat.extend(history[chat.message_count :])
        return chat.prepare().messages

    return build


def coding(log):
    tallies = defaultdict(Counter)
    for messages in corpus.coding_sessions():
        builders = {"Everything": list, "Newest messages": window, "Masking": masking}
        for name, build in (builders | {"turnlog": prepared(log.conversation())}).items():
            play(messages, build, tallies[name])
    print("\n| Coding sessions | The user's messages | Reused names | Repeated lines | Billed |")
    print("|---|--:|--:|--:|--:|")
    for name, tally in tallies.items():
        shares = [tally[key] / tally[f"of_{key}"] for key in ("said", "names", "lines")]
        shares.append(tally["billed"] / tallies["Everything"]["billed"])
        print(f"| {name} |", " | ".join(f"{share:.3f}" for share in shares), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embeddings", help="such as local:Xenova/all-MiniLM-L6-v2")
    embeddings = parser.parse_args().embeddings
    print("| BEAM | Budget | Evidence | In the unseen chats | In replies |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, turnlog.open(f"{folder}/a.db") as log:
        for budget in (BUDGET, 4_000):
            beam_row("Newest messages", budget, newest)
            beam_row("turnlog", budget, ours(log))
        if embeddings:
            with turnlog.open(f"{folder}/b.db", embeddings=embeddings) as embedding:
                beam_row("turnlog, with embeddings", 4_000, ours(embedding))
        coding(log)


if __name__ == "__main__":
    main()
