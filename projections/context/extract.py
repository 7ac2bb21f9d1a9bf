"""A summary with no model: the sentences that carry names, numbers, decisions and questions."""

import re
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording

_SENTENCE = re.compile(r"[^\n。！？]+?(?:[。！？]|[.!?](?=\s)|$)", re.MULTILINE)
_LONGEST_SENTENCE = 240
_CHARS_READ = 1_500
_FACT = re.compile(
    r"(?<=[a-z] )[A-Z][A-Za-z-]{2,}|[\w#@./-]*\d[\w@./-]*(?<!\.)|[“《「].{1,20}?[”》」]", re.ASCII
)
_CUE = re.compile(
    r"\b(?:my name|i live|i work|i prefer|i need|allerg|decid|agreed|confirmed|deadline|remember"
    r"|must|we will|we'll)|我叫|我是|我的|我住|喜欢|决定|同意|确认|记住|必须|过敏|需要|計画|決め"
)
_CARRIED_OVER = 1.3
"""What has earned its place once is a little harder to displace."""


def extract(previous: str, messages: Sequence[MessageAdded], tokens: int, count: Counter) -> str:
    """Whole sentences in their order, each with its speaker. Takes in the previous summary."""
    lines = [(line, _CARRIED_OVER) for line in previous.split("\n") if line.strip()]
    lines += [line for message in messages for line in _lines(message)]
    facts = [frozenset(_FACT.findall(text.partition("]: ")[2] or text)) for text, _ in lines]
    costs = [count(text) + 1 for text, _ in lines]
    bases = [0.3 + 1.5 * bool(_CUE.search(text.lower())) for text, _ in lines]
    if lines and lines[-1][0].endswith(("?", "？")):
        bases[-1] += 1.5  # nothing here has answered it
    told: set[str] = set()

    def worth(n: int) -> float:
        new = min(len(facts[n] - told), 4)
        size: float = (costs[n] + 6) ** 0.5 if costs[n] > 8 else 6
        return lines[n][1] * (bases[n] + new) / size

    # Lazy greedy choice: a line's worth only falls as others tell its facts.
    queue = [(-worth(n), n) for n in range(len(lines))]
    heapify(queue)
    chosen: dict[str, int] = {}
    while queue and tokens > 4:
        _, n = heappop(queue)
        if costs[n] > tokens or lines[n][0] in chosen:
            continue
        if queue and -worth(n) > queue[0][0]:
            heappush(queue, (-worth(n), n))
            continue
        chosen[lines[n][0]] = n
        told |= facts[n]
        tokens -= costs[n]
    return "\n".join(sorted(chosen, key=chosen.__getitem__))


def _lines(message: MessageAdded) -> Iterator[tuple[str, float]]:
    label = str(wording.labelled(message, Text()))
    weight = {"user": 1.5, "tool": 0.4}.get(message.role, 1.0)
    for sentence in _SENTENCE.findall(message.text[:_CHARS_READ]):
        if sentence := " ".join(sentence.split()):
            cut = "…" if len(sentence) > _LONGEST_SENTENCE else ""
            yield f"{label}{sentence[:_LONGEST_SENTENCE]}{cut}", weight
