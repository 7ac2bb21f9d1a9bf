"""Waking a task from another thread, without waiting for its event loop.

anyio's own calls from a thread block until the loop has run them, which would stall every other
conversation behind one busy loop.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class Loop:
    """The event loop that is running when this is made."""

    __slots__ = ("_schedule", "native")

    def __init__(self) -> None:
        try:
            self.native: Any = sys.modules["asyncio"].get_running_loop()
            self._schedule = self.native.call_soon_threadsafe
        except (KeyError, RuntimeError):  # it is not asyncio's
            from anyio.lowlevel import current_token

            self.native = current_token().native_token
            self._schedule = self.native.run_sync_soon

    def new_event(self) -> Any:
        """Something to `set` and `wait` on. asyncio's own is several times quicker to make."""
        if hasattr(self.native, "create_future"):
            return sys.modules["asyncio"].Event()
        import anyio

        return anyio.Event()

    def call_soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            self._schedule(callback)
