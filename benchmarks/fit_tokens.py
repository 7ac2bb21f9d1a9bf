"""Fit the token estimate's weights to o200k, and report how close the shipped ones come.

The fit reads every other text of each file; the report reads the rest.
"""

import base64
import random
import uuid

import numpy as np
from rs_bpe.bpe import openai

from benchmarks import corpus
from turnlog.engine.model.tokens import BYTE_CLASSES, PAIRS, SHAPES, estimate

exact = openai.o200k_base().count


def generated():
    """What agents meet and chat corpora lack: ids, base64, numbers, emoji, control characters."""
    rng = random.Random(0)
    makers = {
        "base64": lambda: base64.b64encode(rng.randbytes(90)).decode(),
        "ids": lambda: str(uuid.UUID(int=rng.getrandbits(128))),
        "numbers": lambda: ", ".join(f"{rng.uniform(0, 9999):.2f}" for _ in range(9)),
        "emoji": lambda: "".join(chr(rng.randrange(0x1F600, 0x1F640)) for _ in range(4)),
        "control": lambda: "".join(chr(rng.randrange(14, 28)) for _ in range(8)),
    }
    return {f"generated {name}": [make() for _ in range(100)] for name, make in makers.items()}


def features(text):
    data = text.encode()
    counts, shapes = np.bincount(np.frombuffer(data, "u1"), minlength=256), data.translate(SHAPES)
    return [counts[list(members)].sum() for members in BYTE_CLASSES.values()] + [
        shapes.count(pair) for pair in PAIRS
    ]


def fit(files):
    """Least squares on relative error, for each text and, weighted more, for each file."""
    rows, targets = [], []
    for name, texts in files.items():
        found = np.array([features(text) for text in texts], float)
        tokens = np.array([exact(text) for text in texts], float)
        weight = 0.3 if name.startswith("generated") or tokens.sum() < 200 else 1
        scale = weight / np.sqrt(tokens * tokens.sum())
        total = weight * (4 if "/en_" in name or "locomo" in name else 1.5)
        rows += [*(found * scale[:, None]), found.sum(0) / tokens.sum() * total]
        targets += [*(tokens * scale), total]
    matrix, used = np.array(rows), np.ones(len(rows[0]), bool)
    while True:  # a byte's weight cannot be negative
        weights = np.linalg.lstsq(matrix * used, np.array(targets), rcond=None)[0]
        if weights[: len(BYTE_CLASSES)].min() > -1e-9:
            return [round(64 * weight) for weight in weights]
        used[weights[: len(BYTE_CLASSES)].argmin()] = False


def main():
    files = {**corpus.texts_by_file(), **generated()}
    weights = fit({name: texts[::2] for name, texts in files.items()})
    print("_SIXTY_FOURTHS =", dict(zip(BYTE_CLASSES, weights, strict=False)))
    print("_PAIR_WEIGHTS =", tuple(weights[len(BYTE_CLASSES) :]))
    print("\n| File | Estimate / o200k, held-out half | Whole file |\n|---|---|---|")
    for name, texts in sorted(files.items()):
        ratios = (sum(map(estimate, some)) / sum(map(exact, some)) for some in (texts[1::2], texts))
        print(f"| {name} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")


if __name__ == "__main__":
    main()
