"""Which store a path or a URL means."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from turnlog.adapters.stores.scratch import scratch_path
from turnlog.adapters.stores.sql import SqlStore
from turnlog.engine.model.errors import StoreError
from turnlog.engine.model.limits import as_path


def open_store(where: str | os.PathLike[str], create: bool = True) -> SqlStore:
    where = as_path(where, "the store")
    if where.startswith(("postgresql://", "postgres://")):
        try:
            from turnlog.adapters.stores.postgres import PostgresStore
        except ImportError:
            raise StoreError("PostgreSQL needs turnlog's `postgres` extra") from None
        return PostgresStore(where)
    if "://" in where or where == ":memory:":
        raise StoreError("a store is the path of a file, or a postgresql:// URL")
    from turnlog.adapters.stores.sqlite import SqliteStore

    return SqliteStore(where, create)


@contextmanager
def scratch_store() -> Iterator[SqlStore]:
    """A private one, which is thrown away."""
    with scratch_path() as path, closing(open_store(path)) as store:
        yield store
