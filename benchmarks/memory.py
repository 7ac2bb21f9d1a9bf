"""How much a context remembers, and what it is billed, at a budget of 4,000 tokens."""

import argparse
import tempfile
from statistics import mean

import turnlog
from benchmarks import corpus

BUDGET = 4_000
POLICIES = {
    "turnlog, default policy": turnlog.Policy(max_tokens=BUDGET),
    "turnlog, no recall": turnlog.Policy(max_tokens=BUDGET, recall=False),
    "Newest messages": turnlog.Policy(max_tokens=BUDGET, strategy="sliding", recall=False),
}
TUNED_ON = 3
"""The ranking's weights were chosen on the first three; the test of relevance, on all five."""


def share_found(context, messages, evidence):
    seen = "\n".join(message["content"] for message in context)
    return mean(messages[n]["content"].strip() in seen for n in evidence)


def trimmed(messages):
    from langchain_core.messages import convert_to_openai_messages, trim_messages

    newest = [{"role": m["role"], "content": m["content"]} for m in messages[-400:]]
    kept = trim_messages(newest, max_tokens=BUDGET, token_counter="approximate", start_on="human")
    return convert_to_openai_messages(kept)


def trim_messages_run(messages, questions):
    """Evidence, tokens sent and tokens billed, counted as a replay counts them."""
    sent = billed = 0
    last = []
    for n in range(1, len(messages)):
        if messages[n]["role"] == "assistant" != messages[n - 1]["role"]:
            context = trimmed(messages[:n])
            sizes = [turnlog.estimate(message["content"]) + 4 for message in context]
            pairs = enumerate(zip(context, last, strict=False))
            same = next((k for k, (new, old) in pairs if new != old), len(last))
            sent, billed, last = (
                sent + sum(sizes),
                billed + sum(sizes) - 0.9 * sum(sizes[:same]),
                context,
            )
    asked = ((trimmed([*messages, {"role": "user", "content": q}]), e) for q, e in questions)
    return mean(share_found(context, messages, e) for context, e in asked), sent, billed


def side_by_side(log):
    rows = {name: [] for name in (*POLICIES, "LangChain `trim_messages`")}
    counts = []
    for n, (messages, questions) in enumerate(corpus.locomo()):
        added = log.conversation(f"locomo-{n}").extend(messages)
        asked = [(text, [added[k].seq for k in evidence]) for text, evidence in questions]
        for run in log.replay(f"locomo-{n}", POLICIES, questions=asked):
            rows[run.name].append((run.evidence_share, run.tokens_sent, run.billed_tokens))
        rows["LangChain `trim_messages`"].append(trim_messages_run(messages, questions))
        counts.append(len(questions))
    print(f"{sum(counts)} questions, {sum(counts[TUNED_ON:])} in the last two conversations.\n")
    print("| Context | Evidence | In the last two | Tokens sent | Billed | Billed, to the window |")
    print("|---|--:|--:|--:|--:|--:|")
    window = sum(billed for *_, billed in rows["Newest messages"])
    for name, runs in rows.items():
        shares, sent, billed = zip(*runs, strict=True)
        found = [share * count for share, count in zip(shares, counts, strict=True)]
        last_two = sum(found[TUNED_ON:]) / sum(counts[TUNED_ON:])
        figures = f"{sum(sent):,} | {sum(billed):,.0f} | {sum(billed) / window:.2f}"
        print(f"| {name} | {sum(found) / sum(counts):.3f} | {last_two:.3f} | {figures} |")


def evidence_after_loading(log, form):
    shares = []
    for messages, questions in corpus.locomo():
        chat = log.conversation(policy=POLICIES["turnlog, default policy"])
        chat.extend(map(form, messages))
        log.catch_up()
        chat.retract(chat.prepare("Hello").event.question)  # or each preview would compact anew
        shares += [share_found(chat.context(q).messages, messages, e) for q, e in questions]
    return mean(shares)


def other_forms(log):
    forms = {
        "with speakers and dates": dict,
        "with the speaker written in the text": lambda m: {
            "role": m["role"],
            "content": f"{m['name']}: {m['content']}",
        },
        "with roles alone": lambda m: {"role": m["role"], "content": m["content"]},
    }
    print("\n| Asked after one `extend` and one compaction | Evidence |\n|---|--:|")
    for name, form in forms.items():
        print(f"| Messages {name} | {evidence_after_loading(log, form):.3f} |")


def unrelated(log):
    def asked_in(language):
        talks = corpus.load(f"dialogue/{language}_mtbench_gpt35.jsonl")
        return [m["content"] for talk in talks for m in talk["messages"] if m["role"] == "user"]

    chinese = log.conversation("kdconv")
    chinese.extend(message for talk in corpus.kdconv()[:40] for message in talk)
    english = [log.conversation() for _ in range(5)]
    for chat, (messages, _) in zip(english, corpus.locomo(), strict=True):
        chat.extend(messages)
    for chat in (*english, chinese):
        chat.configure(policy=POLICIES["turnlog, default policy"])
        chat.retract(chat.prepare("Hello").event.question)
    log.catch_up()
    airline = [m["content"] for run in corpus.tau_bench()[::4] for m in run if m["role"] == "user"]
    print("\n| Unrelated questions | Asked of | With no recall |\n|---|---|--:|")
    for name, questions, about, chats in (
        ("MT-Bench, English", asked_in("en"), "LoCoMo", english),
        ("tau-bench customers", airline, "LoCoMo", english),
        ("MT-Bench, Chinese", asked_in("zh"), "KdConv", [chinese]),
    ):
        quiet = mean(not chat.context(text).recalled for chat in chats for text in questions)
        print(f"| {name} | {about} | {quiet:.2f} |")


def agent_prefixes(log):
    from tests import strict

    print("\n| Budget | tau-bench prefixes | Valid and within it | Largest |\n|--:|--:|--:|--:|")
    for budget in (2_500, 4_000, 16_000):
        sizes = []
        for prompt, *run in corpus.tau_bench():
            chat = log.conversation(
                system=prompt["content"], policy=turnlog.Policy(max_tokens=budget)
            )
            for message in run:
                chat.extend([message])
                request = chat.prepare()
                strict.chat(request.messages)
                sizes.append(request.tokens)
        print(
            f"| {budget:,} | {len(sizes):,} | {sum(s <= budget for s in sizes):,} "
            f"| {max(sizes):,} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embeddings", help="such as local:Xenova/all-MiniLM-L6-v2")
    embeddings = parser.parse_args().embeddings
    parts = (side_by_side, other_forms, unrelated, agent_prefixes)
    with (
        tempfile.TemporaryDirectory() as folder,
        turnlog.open(f"{folder}/memory.db", embeddings=embeddings) as log,
    ):
        if embeddings:  # a replay calls no model, and so no embedder
            print(f"Evidence after one `extend`: {evidence_after_loading(log, dict):.3f}")
        for part in (unrelated,) if embeddings else parts:
            part(log)


if __name__ == "__main__":
    main()
