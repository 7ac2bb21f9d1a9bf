"""The raw events, one to a line, between a first line and a last that counts them.

An event's bytes travel as a JSON string, since its hash covers them exactly, tabs and all.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from turnlog.adapters.files.formats.printable import json_bytes
from turnlog.adapters.files.formats.records import Record
from turnlog.adapters.files.formats.transcript import Findings
from turnlog.engine.log.codec import Row
from turnlog.engine.log.store import LAST_SEQ
from turnlog.engine.model.errors import InvalidInput

NAME = "events"
VERSION = 1
_WORD = re.compile(r"[\w.-]{1,64}", re.ASCII)


def recognizes(record: Any) -> bool:
    return isinstance(record, dict) and (
        record.get("turnlog") == NAME or record.keys() >= {"stream", "seq", "event"}
    )


def write(rows: Iterable[tuple[str, Row]]) -> Iterator[bytes]:
    yield json_bytes({"turnlog": NAME, "version": VERSION}) + b"\n"
    count = 0
    for stream, (seq, kind, data) in rows:
        count += 1
        event = data.decode(errors="replace")  # a damaged event goes too, and fails its check
        yield json_bytes({"stream": stream, "seq": seq, "type": kind, "event": event}) + b"\n"
    yield json_bytes({"turnlog": NAME, "count": count}) + b"\n"


def read(records: Iterable[Record], findings: Findings) -> Iterator[tuple[str, Row]]:
    """Raises `InvalidInput` for a newer version."""
    seen, counted = 0, None
    for record in records:
        line = record.value
        if not (isinstance(line, dict) and "turnlog" in line):
            seen += 1
            with findings.reading(record.place):
                yield _row(line)
        elif line.get("version", VERSION) != VERSION:
            raise InvalidInput(f"its events are in format {line['version']!r:.20}; upgrade turnlog")
        elif type(line.get("count")) is int:
            counted = (counted or 0) + line["count"]
    if counted != seen:
        expected = "its last line is missing" if counted is None else f"it should have {counted:,}"
        findings.add("the end", InvalidInput(f"the file has {seen:,} events, and {expected}"))


def _row(line: Mapping[str, Any]) -> tuple[str, Row]:
    stream, seq, kind = line["stream"], line["seq"], line["type"]
    if not (_WORD.fullmatch(stream) and _WORD.fullmatch(kind) and type(seq) is int):
        raise InvalidInput("it is not an event")
    if not 0 < seq < LAST_SEQ:
        raise InvalidInput(f"{seq} is not a seq")
    return stream, (seq, kind, line["event"].encode())
