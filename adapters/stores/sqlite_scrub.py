"""Getting erased text out of a SQLite file: out of the search index, the WAL, and unused space.

Rewriting the file does all that, but holds writers up for as long as it takes. So a large file is
scrubbed in short steps and then checked, and rewritten only if the check finds something.
"""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import orjson

from turnlog.adapters.stores import sqlite_gaps
from turnlog.adapters.stores.sqlite_file import SqliteFile, Transaction
from turnlog.engine.model.errors import StoreError
from turnlog.projections.text.terms import index_terms

UNCHECKED = "free_space_unchecked"
"""This table marks a file that may have been written without `secure_delete`."""

SECONDS_FOR_READERS = 10

_QUICK_TO_REWRITE_BYTES = 8 * 2**20
_INDEX_PAGES_A_STEP = 200
_SHORTEST_TELLING_BYTES = 5
_RUN_BYTES = 16


def scrub(
    file: SqliteFile, erased: Sequence[str] | None, is_indexed: Callable[[str], bool]
) -> None:
    """`is_indexed` says whether a term is in some text that was not erased."""
    tables = {name for (name,) in file.select("SELECT name FROM sqlite_master")}
    if "search_terms" in tables:
        _merge_index(file)
    _empty_wal(file)
    is_small = os.path.getsize(file.path) < _QUICK_TO_REWRITE_BYTES
    cannot_check = UNCHECKED in tables or "vectors" in tables  # which the text does not show
    if is_small or erased is None or cannot_check or _may_hold(file, erased, is_indexed):
        with file.write_lock, file.connected() as connection:
            connection.execute("VACUUM")
            connection.execute(f"DROP TABLE IF EXISTS {UNCHECKED}")
        _empty_wal(file)


def _merge_index(file: SqliteFile) -> None:
    """FTS5 only marks a term as deleted. It goes when all segments have been merged into one."""

    def step(db: Transaction, pages: int) -> bool:
        before = db.connection.total_changes
        db.execute("INSERT INTO search_terms (search_terms, rank) VALUES ('merge', ?)", (pages,))
        return db.connection.total_changes - before > 1

    # A negative count starts a merge of everything, and a positive one carries on with any merge.
    # One that is already under way must end first, or it would stand in for ours.
    has_started = False
    while True:
        began = time.monotonic()
        with Transaction(file, writes=True) as db:
            has_more = step(db, _INDEX_PAGES_A_STEP)
            if not (has_more or has_started):
                has_more, has_started = step(db, -_INDEX_PAGES_A_STEP), True
        if not has_more:
            return
        time.sleep((time.monotonic() - began) / 2)  # other processes poll for the lock


def _empty_wal(file: SqliteFile) -> None:
    deadline = time.monotonic() + SECONDS_FOR_READERS
    while time.monotonic() < deadline:
        with file.write_lock, file.connected() as connection:
            if file.checkpoint(connection) and _truncate_wal(connection):
                return
        time.sleep(0.05)
    raise StoreError(
        f"the text is erased, but a reader keeps an old copy alive in {file.path}-wal; "
        "close it and run the purge again"
    )


def _truncate_wal(connection: sqlite3.Connection) -> bool:
    connection.execute("PRAGMA busy_timeout = 200")  # it waits for readers with the write lock held
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _may_hold(file: SqliteFile, erased: Sequence[str], is_indexed: Callable[[str], bool]) -> bool:
    """Whether unused space has a run of erased text, or a word that only that text had."""
    page_size = str(file.select("PRAGMA page_size")[0][0])
    command = [sys.executable, "-I", "-S", sqlite_gaps.__file__, file.path, page_size]
    try:
        gaps = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return True
    runs = {gaps[start : start + _RUN_BYTES] for start in range(len(gaps))}
    for text in set(erased):
        if any(_has_run(gaps, runs, form) for form in {text.encode(), orjson.dumps(text)[1:-1]}):
            return True
    lower_case = gaps.lower()
    return any(
        len(word := term.encode()) >= _SHORTEST_TELLING_BYTES
        and word in lower_case
        and not is_indexed(term)
        for term in {term for text in erased for term in index_terms(text)}
    )


def _has_run(gaps: bytes, runs: set[bytes], text: bytes) -> bool:
    if len(text) < _RUN_BYTES:
        return len(text) >= _SHORTEST_TELLING_BYTES and text in gaps
    starts = range(0, len(text) - _RUN_BYTES + 1, _RUN_BYTES // 4)
    return any(text[start : start + _RUN_BYTES] in runs for start in starts)
