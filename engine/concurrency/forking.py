"""Staying usable across `os.fork()`, whose child has the parent's locks but not its threads."""

import os
import threading
from weakref import WeakSet


class ForkSafe:
    """A part with threads, locks or connections. It calls `follow_forks` once it is made."""

    def follow_forks(self) -> None:
        with _lock:
            _parts.add(self)

    def before_fork(self) -> None:
        """In the parent, on the thread that is about to fork."""

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        """Start afresh, and close nothing that the parent is still using."""


_parts: WeakSet[ForkSafe] = WeakSet()
_lock = threading.RLock()


def _before() -> None:
    _lock.acquire()
    for part in list(_parts):
        part.before_fork()


def _after_in_parent() -> None:
    for part in list(_parts):
        part.after_fork_in_parent()
    _lock.release()


def _after_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for part in list(_parts):
        part.after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
    )
