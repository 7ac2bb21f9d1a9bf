"""The conversation that every contender stores, and the check on every context it gives."""

import random
from functools import cache

BUDGET = 6_000
FETCHED = 96
"""For stores that limit by count: enough messages to fill the budget."""


@cache
def _prose():
    rng = random.Random(1)
    words = ["".join(rng.choices("aeioutnsrhldcmfw", k=rng.randint(2, 9))) for _ in range(2_000)]
    return " ".join(rng.choices(words, k=60_000))


@cache
def _real_texts():
    from benchmarks import corpus

    return [message["content"] for messages, _ in corpus.locomo() for message in messages]


def message(n, real=False):
    """Generated ones have 260 to 340 characters. Real ones cycle through LoCoMo's."""
    if real:
        text = f"{_real_texts()[n % len(_real_texts())]} ({n})"
    else:
        start, length = n * 353 % 350_000, 260 + n * 29 % 81
        text = f"{n} {_prose()[start : start + length]}"[: length - 1] + "."
    return {"role": "assistant" if n % 2 else "user", "content": text}


def within_budget(messages):
    """The newest that fit, at four characters a token, as a peer's user would trim."""
    tokens = 0
    for n in range(len(messages), 0, -1):
        tokens += len(messages[n - 1]["content"]) // 4
        if tokens > BUDGET:
            return messages[n:]
    return messages


def check(context, length, real):
    """It must be the conversation's tail, and nearly fill the budget.

    On real text, with summaries and recall, it must end with the newest message.
    """
    if real:
        assert context[-1]["content"].endswith(message(length - 1, real)["content"]), "wrong end"
        return
    assert context == [message(n) for n in range(length - len(context), length)], "wrong tail"
    tokens = sum(len(sent["content"]) // 4 for sent in context)
    assert len(context) == length or 0.85 * BUDGET <= tokens <= BUDGET, f"{tokens} tokens"
