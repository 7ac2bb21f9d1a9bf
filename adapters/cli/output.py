"""Printing. Stored text is only ever text: no control sequence in it reaches the terminal."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import orjson

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}


def safe(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def styled(text: str, style: str) -> str:
    if not (style and text and sys.stdout.isatty()) or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def one_line(text: str, width: int = 80) -> str:
    line = safe(" ".join(text[: 8 * width].split()))
    if line.isascii():
        return line if len(line) <= width else f"{line[: width - 1]}…"
    from rich.cells import set_cell_size

    return line if _width(line) <= width else f"{set_cell_size(line, width - 1).rstrip()}…"


def indented(text: str, spaces: int = 4) -> str:
    return " " * spaces + safe(text).replace("\n", "\n" + " " * spaces)


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def complain(message: str) -> None:
    print(f"turnlog: {safe(' '.join(message.split()))}", file=sys.stderr)


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(_json(value) + b"\n")


def print_json_array(items: Iterable[Any]) -> None:
    """An item to a line, in constant memory."""
    write, separator = sys.stdout.buffer.write, b"[\n"
    try:
        for item in items:
            write(separator + _json(item))
            separator = b",\n"
    finally:  # what came before an error is still valid JSON
        write(b"[]\n" if separator == b"[\n" else b"\n]\n")


def _json(value: Any) -> bytes:
    data = orjson.dumps(value, default=lambda model: model.model_dump(mode="json"))
    if data.isascii() and b"\x7f" not in data:
        return data
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Numbers go to the right. A cell that is a pair is (text, style)."""
    cells = [[(name, "bold") for name in header], *([_cell(c) for c in row] for row in rows)]
    widths = [max(_width(row[n][0]) for row in cells) for n in range(len(header))]
    numeric = [any(row[n][1] == "number" for row in cells) for n in range(len(header))]
    for row in cells[not any(header) :]:
        line = []
        for (text, style), width, right in zip(row, widths, numeric, strict=True):
            padding = " " * (width - _width(text))
            text = styled(text, "" if style == "number" else style)
            line.append(padding + text if right else text + padding)
        print("  ".join(line).rstrip())


def _cell(value: Any) -> tuple[str, str]:
    if isinstance(value, tuple):
        return one_line(value[0], 200), value[1]
    if isinstance(value, int | float):
        return f"{value:,}", "number"
    return one_line("" if value is None else str(value), 600), ""


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None] | None]:
    """On standard error, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
