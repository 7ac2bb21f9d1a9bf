"""Keeping one file's WAL from being applied to another file that was moved into its place.

SQLite cannot tell, and would corrupt the newcomer. So a WAL carries its own inode and its file's in
an extended attribute, where the system has those. A copy of both files has new inodes, and passes.
"""

import os
import sys
from contextlib import suppress

from turnlog.engine.model.errors import StoreError

_ATTRIBUTE = "user.turnlog"


def mark_wal(wal_path: str, wal: int | None, file: int | None) -> None:
    if sys.platform == "linux" and wal and file:
        with suppress(OSError):  # it is marked already, or cannot be
            os.setxattr(wal_path, _ATTRIBUTE, b"%d %d" % (wal, file), os.XATTR_CREATE)


def refuse_foreign_wal(path: str, wal_path: str) -> None:
    """An empty file is let through, since SQLite discards any WAL beside one."""
    if sys.platform != "linux":
        return
    with suppress(OSError, ValueError):
        marked_wal, marked_file = map(int, os.getxattr(wal_path, _ATTRIBUTE).split())
        file, wal = os.stat(path), os.stat(wal_path)
        if file.st_size and wal.st_ino == marked_wal and file.st_ino != marked_file:
            raise StoreError(
                f"{path} was replaced, and {wal_path} belongs to the file that was there; "
                f"stop what has that one open, and move {wal_path} and {path}-shm away"
            )
