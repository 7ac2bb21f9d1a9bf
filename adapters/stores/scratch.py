"""A private folder for a store that is thrown away."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def scratch_path() -> Iterator[str]:
    """Unlike a `TemporaryDirectory`, it is not removed by a forked child that exits."""
    import shutil
    import tempfile

    folder, process = tempfile.mkdtemp(prefix="turnlog-"), os.getpid()
    try:
        yield os.path.join(folder, "scratch.db")
    finally:
        if os.getpid() == process:
            shutil.rmtree(folder, ignore_errors=True)
