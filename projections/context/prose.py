"""Telling what people wrote from code and logs, and finding the names and numbers in it."""

import re
from collections.abc import Iterator

FACT = re.compile(
    r"(?<=[a-z] )[A-Z][A-Za-z-]{2,}|[\w#@./-]*\d[\w@./-]*(?<!\.)|[“《「].{1,20}?[”》」]", re.ASCII
)
_FENCE = re.compile(r"\s*(?:```|~~~)")
_CODE = re.compile(
    r"^(?: {4}|\t)(?!\s*(?:[-*•]|\d+\.) )|[;{}\[(\\]$|^\W*\d[\d:./T -]{7}"
    r"|^\s*[\w.\[\]]+ ?[+:]?= ?\S|^\s*(?:import|from|def|class|return|const|function)\b.*[\w):]$"
)
_SIGNS = re.compile(r"[{}\[\]<>=|_\\/()]")
_CHARS_READ = 4_000


def prose_lines(text: str) -> Iterator[str]:
    is_fenced = False
    for line in text.splitlines():
        if _FENCE.match(line):
            is_fenced = not is_fenced
        elif not (is_fenced or _CODE.search(line) or 8 * len(_SIGNS.findall(line)) > len(line)):
            yield line


def is_mostly_prose(text: str) -> bool:
    start = text[:_CHARS_READ]
    return 2 * sum(map(len, prose_lines(start))) > len(start)
