"""A summary with no model: the sentences that carry names, numbers, decisions and questions."""

import re
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from turnlog.engine.model.events import MessageAdded
from turnlog.engine.model.tokens import Counter
from turnlog.engine.request.text import Text
from turnlog.projections.context import wording
from turnlog.projections.context.prose import FACT, prose_lines

_SENTENCE = re.compile(r"[^。！？]+?(?:[。！？]|(?<!^\d)[.!?](?=\s)|$)")
_DATE = re.compile(r"\(\d{4}-\d\d-\d\d\)")
_LONGEST_SENTENCE = 240
_CHARS_READ = 1_500
_CUE = re.compile(
    r"\b(?:my name|i live|i work|i prefer|i need|allerg|decid|agreed|confirmed|deadline|remember"
    r"|must|we will|we'll)|我叫|我是|我的|我住|喜欢|决定|同意|确认|记住|必须|过敏|需要|計画|決め"
)
_CARRIED_OVER = 1.3
"""What has earned its place once is a little harder to displace."""


class _Line(NamedTuple):
    text: str
    date: str
    weight: float


def extract(previous: str, messages: Sequence[MessageAdded], tokens: int, count: Counter) -> str:
    """Whole sentences in their order, each with its speaker and under its date.

    It takes in the previous summary.
    """
    lines = [*_carried_over(previous), *(line for message in messages for line in _lines(message))]
    summary: list[str] = []
    date = ""
    for line in _chosen(lines, tokens, count):
        summary += [line.text] if date == (date := line.date) else [line.date, line.text]
    return "\n".join(summary)


def _chosen(lines: list[_Line], tokens: int, count: Counter) -> list[_Line]:
    facts = [frozenset(FACT.findall(line.text.partition("]: ")[2] or line.text)) for line in lines]
    costs = [count(line.text) + 1 for line in lines]
    bases = [0.3 + 1.5 * bool(_CUE.search(line.text.lower())) for line in lines]
    if lines and lines[-1].text.endswith(("?", "？")):
        bases[-1] += 1.5  # nothing here has answered it
    told: set[str] = set()

    def worth(n: int) -> float:
        new = min(len(facts[n] - told), 4)
        size: float = (costs[n] + 6) ** 0.5 if costs[n] > 8 else 6
        return lines[n].weight * (bases[n] + new) / size

    # Lazy greedy choice: a line's worth only falls as others tell its facts.
    queue = [(-worth(n), n) for n in range(len(lines))]
    heapify(queue)
    chosen: dict[str, int] = {}
    dates, date_tokens = {""}, count("(2000-01-01)") + 1
    while queue and tokens > 4:
        _, n = heappop(queue)
        cost = costs[n] + date_tokens * (lines[n].date not in dates)
        if cost > tokens or lines[n].text in chosen:
            continue
        if queue and -worth(n) > queue[0][0]:
            heappush(queue, (-worth(n), n))
            continue
        chosen[lines[n].text] = n
        told |= facts[n]
        dates.add(lines[n].date)
        tokens -= cost
    return [lines[n] for n in sorted(chosen.values())]


def _carried_over(summary: str) -> Iterator[_Line]:
    date = ""
    for text in filter(str.strip, summary.split("\n")):
        if _DATE.fullmatch(text):
            date = text
        else:
            yield _Line(text, date, _CARRIED_OVER)


def _lines(message: MessageAdded) -> Iterator[_Line]:
    label, date = str(wording.labelled(message, Text())), f"({message.time.date()})"
    weight = {"user": 1.5, "tool": 0.4}.get(message.role, 1.0)
    lines = list(prose_lines(message.text[:_CHARS_READ]))
    for sentence in (found for line in lines for found in _SENTENCE.findall(line.strip())):
        sentence = " ".join(sentence.split())
        # Of a tool's output, only what is plainly a sentence.
        if sentence and (message.role != "tool" or sentence.endswith((".", "。"))):
            cut = "…" if len(sentence) > _LONGEST_SENTENCE else ""
            yield _Line(f"{label}{sentence[:_LONGEST_SENTENCE]}{cut}", date, weight)
