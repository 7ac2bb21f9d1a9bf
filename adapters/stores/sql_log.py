"""The `Store` port in SQL: all that SQLite and PostgreSQL do alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from turnlog.adapters.stores.database import SqlDatabase, StreamRow, Taken
from turnlog.engine.log.codec import HASH, Row
from turnlog.engine.log.store import LAST_SEQ, Erasure, Link, LogRow, RowBatch, Types
from turnlog.engine.model.errors import Conflict
from turnlog.engine.model.events import EventsPurged
from turnlog.projections.views import Database

_ROWS_PER_STATEMENT = 500


class SqlLog(SqlDatabase):
    @property
    def hash_column(self) -> str:
        return f"substr({self.state_column}, {HASH.start + 1}, {HASH.stop - HASH.start})"

    def append(self, batches: Sequence[RowBatch]) -> list[bool]:
        if self.append_all(batches):
            return [True] * len(batches)
        # A conflict is rare, so worth no savepoints: find out whose it was.
        return [len(batches) > 1 and self.append_all([batch]) for batch in batches]

    def append_all(self, batches: Sequence[RowBatch]) -> bool:
        try:
            with self.writing() as db:
                self._insert(db, batches)
        except Taken:
            return False
        return True

    def _insert(self, db: Database, batches: Sequence[RowBatch]) -> None:
        links = [batch.decided_on for batch in batches if batch.decided_on]
        if links and not self.are_stored(db, links):
            raise Taken
        events = [(batch.stream, *row) for batch in batches for row in batch.rows]
        self.record(db, events, [snapshot for batch in batches for snapshot in _snapshots(batch)])
        for batch in batches:
            if batch.ancestors and batch.decided_on and _is_purged_since(db, batch.decided_on):
                raise Taken
            _insert_lookups(db, batch)

    def replace_lookups(self, batch: RowBatch, through: int) -> None:
        stream = batch.stream
        with self.writing() as db:
            # The batch would bring back the name, keys or fingerprint that such a purge took.
            if _is_purged_since(db, Link(stream, through, b"")):
                return
            db.execute("DELETE FROM names WHERE stream = ?", (stream,))
            db.execute("DELETE FROM message_keys WHERE stream = ? AND seq <= ?", (stream, through))
            db.execute(
                "DELETE FROM snapshots WHERE originator_id = ? AND originator_version <= ?",
                (stream, through),
            )
            self.record(db, [], _snapshots(batch))
            _insert_lookups(db, batch)

    def read(
        self,
        stream: str,
        after: int = 0,
        through: int = LAST_SEQ,
        limit: int = LAST_SEQ,
        types: Types = (),
        backwards: bool = False,
    ) -> list[Row]:
        return self.select_page(
            "originator_version, topic",
            _in_stream(types),
            "originator_version DESC" if backwards else "originator_version",
            (stream, after, through, limit),
        )

    def read_each(self, stream: str, seqs: Sequence[int]) -> list[Row]:
        rows: list[Row] = []
        remaining = iter(seqs)
        while some := list(islice(remaining, _ROWS_PER_STATEMENT)):
            rows += self.select(
                f"SELECT originator_version, topic, {self.state_column} FROM {self.prefix}events "
                f"WHERE originator_id = ? AND originator_version IN ({','.join('?' * len(some))})",
                (stream, *some),
            )
        return rows

    def read_log(
        self, after: int, limit: int, types: Types = (), through: int | None = None
    ) -> list[LogRow]:
        position = self.position_column
        rows = self.select_page(
            f"{position}, originator_id, originator_version, topic",
            f"{position} > ? AND {position} <= ?{_of_types(types)}",
            position,
            (after, LAST_SEQ if through is None else through, limit),
        )
        return list(map(LogRow._make, rows))

    def newest(self, stream: str) -> Link | None:
        rows = self.select(
            f"SELECT originator_version, {self.hash_column} FROM {self.prefix}events "
            "WHERE originator_id = ? ORDER BY originator_version DESC LIMIT 1",
            (stream,),
        )
        return Link(stream, rows[0][0], rows[0][1] or b"") if rows else None

    def position(self) -> int:
        sql = f"SELECT MAX({self.position_column}) FROM {self.prefix}events"
        return self.select(sql)[0][0] or 0

    def streams(self) -> Iterator[str]:
        sql = f"SELECT MIN(originator_id) FROM {self.prefix}events WHERE originator_id > ?"
        stream = ""
        while stream := self.select(sql, (stream,))[0][0]:
            yield stream

    def snapshot(self, stream: str, through: int) -> tuple[int, bytes] | None:
        rows = self.select(
            f"SELECT originator_version, {self.state_column} FROM {self.prefix}snapshots "
            "WHERE originator_id = ? AND originator_version <= ? "
            "ORDER BY originator_version DESC LIMIT 1",
            (stream, through),
        )
        return rows[0] if rows else None

    def find_name(self, name: str, generation: int | None = None) -> tuple[int, str] | None:
        rows = self.select(
            f"SELECT generation, stream FROM {self.prefix}names "
            "WHERE name = ? AND generation BETWEEN ? AND ? ORDER BY generation DESC LIMIT 1",
            (name, generation or 1, generation or LAST_SEQ),
        )
        return rows[0] if rows else None

    def name_of(self, stream: str) -> str | None:
        rows = self.select(f"SELECT name FROM {self.prefix}names WHERE stream = ?", (stream,))
        return rows[0][0] if rows else None

    def find_key(self, stream: str, key: str) -> int | None:
        sql = f"SELECT seq FROM {self.prefix}message_keys WHERE stream = ? AND key = ?"
        rows = self.select(sql, (stream, key))
        return rows[0][0] if rows else None

    def find_fingerprint(self, fingerprint: str | None) -> list[str]:
        sql = f"SELECT stream FROM {self.prefix}fingerprints WHERE fingerprint "
        if fingerprint is None:
            return [stream for (stream,) in self.select(sql + "IS NULL ORDER BY stream")]
        return [stream for (stream,) in self.select(sql + "= ?", (fingerprint,))]

    def forks_of(self, stream: str) -> list[str]:
        sql = f"SELECT stream FROM {self.prefix}forks WHERE ancestor = ? ORDER BY stream"
        return [fork for (fork,) in self.select(sql, (stream,))]

    def erase(self, erasures: Iterable[Erasure]) -> None:
        try:
            with self.writing() as db:
                for erasure in erasures:
                    self._erase(db, erasure)
        except Taken:
            raise Conflict("the store changed under the purge; run it again") from None

    def _erase(self, db: Database, erasure: Erasure) -> None:
        batch, stream = erasure.batch, erasure.batch.stream
        if erasure.takes_name:
            db.execute("DELETE FROM names WHERE stream = ?", (stream,))
        if erasure.takes_fingerprint:
            db.execute("UPDATE fingerprints SET fingerprint = NULL WHERE stream = ?", (stream,))
        self._insert(db, [batch])
        db.execute("INSERT INTO unscrubbed VALUES (?, ?)", (stream, batch.rows[-1][0]))
        update = (
            f"UPDATE events SET topic = ?, state = {self.state_parameter} "
            "WHERE originator_id = ? AND originator_version = ?"
        )
        rows = iter(erasure.rows)
        while some := list(islice(rows, _ROWS_PER_STATEMENT)):
            db.execute_many(update, [(kind, data, stream, seq) for seq, kind, data in some])
            seqs = ",".join(str(seq) for seq, _, _ in some)
            db.execute(f"DELETE FROM message_keys WHERE stream = ? AND seq IN ({seqs})", (stream,))

    def unscrubbed(self) -> list[tuple[str, int]]:
        return self.select(f"SELECT stream, seq FROM {self.prefix}unscrubbed")

    def scrub(self, purges: Sequence[tuple[str, int]], erased: Sequence[str] | None) -> None:
        self.scrub_files(erased)
        with self.writing() as db:
            db.execute_many("DELETE FROM unscrubbed WHERE stream = ? AND seq = ?", purges)


def _is_purged_since(db: Database, link: Link) -> bool:
    sql = f"SELECT 1 FROM events WHERE {_in_stream((EventsPurged.type,))} LIMIT 1"
    return bool(db.execute(sql, (link.stream, link.seq, LAST_SEQ)))


def _insert_lookups(db: Database, batch: RowBatch) -> None:
    stream = batch.stream
    if batch.name:
        if batch.decided_on:  # it is named again
            db.execute("DELETE FROM names WHERE stream = ?", (stream,))
        db.execute("INSERT INTO names VALUES (?, ?, ?)", (*batch.name, stream))
    if batch.keys:
        rows = [(stream, key, seq) for key, seq in batch.keys.items()]
        db.execute_many("INSERT INTO message_keys VALUES (?, ?, ?)", rows)
    for ancestor in batch.ancestors:
        db.execute("INSERT INTO forks VALUES (?, ?) ON CONFLICT DO NOTHING", (ancestor, stream))
    if batch.fingerprint is not None:
        db.execute(
            "INSERT INTO fingerprints VALUES (?, ?) "
            "ON CONFLICT (stream) DO UPDATE SET fingerprint = excluded.fingerprint",
            (stream, batch.fingerprint or None),
        )


def _snapshots(batch: RowBatch) -> list[StreamRow]:
    return [(batch.stream, seq, "state", data) for seq, data in batch.snapshots]


def _of_types(types: Types) -> str:
    # Spelled out, and not bound, so that the planner can use a partial index. They are our own.
    if len(types) == 1:
        return f" AND topic = '{types[0]}'"
    return f" AND topic IN {types!r}" if types else ""


@cache
def _in_stream(types: Types) -> str:
    between = "originator_version > ? AND originator_version <= ?"
    return f"originator_id = ? AND {between}{_of_types(types)}"
