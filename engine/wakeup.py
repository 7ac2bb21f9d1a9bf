"""Waking a task from another thread, without waiting for its event loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any


class Loop:
    """The event loop that is running when this is made."""

    __slots__ = ("native",)

    def __init__(self) -> None:
        from anyio.lowlevel import current_token

        self.native: Any = current_token().native_token

    def call_soon(self, callback: Callable[[], object]) -> None:
        # anyio's own from_thread calls block until the loop has run them, which would stall
        # every other conversation behind one busy loop.
        schedule = getattr(self.native, "call_soon_threadsafe", None) or self.native.run_sync_soon
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            schedule(callback)
