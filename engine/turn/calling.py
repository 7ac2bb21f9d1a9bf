"""Calling a user's function, sync or async, from a turn."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, cast

from turnlog.engine.model.failures import Silence

T = TypeVar("T")
MaybeAwaitable: TypeAlias = Awaitable[T] | T


async def run_step(step: Callable[..., MaybeAwaitable[T]], /, *args: Any, **kwargs: Any) -> T:
    """An interrupt does not wait for a sync step: its thread is left to finish unheard."""
    import anyio

    def call() -> MaybeAwaitable[T]:
        with _no_exit():
            return step(*args, **kwargs)

    if inspect.iscoroutinefunction(step) or inspect.iscoroutinefunction(type(step).__call__):
        result = call()
    else:  # outside the shared pool, which slow steps would otherwise fill
        own = anyio.CapacityLimiter(1)
        result = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=own)
    with _no_exit():
        return cast(T, await result if inspect.isawaitable(result) else result)


@contextmanager
def within(seconds: float | None, what: str) -> Iterator[None]:
    """Raises `Silence` if the block takes longer."""
    import anyio

    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise Silence(f"{what} took over {seconds:g} s")


@contextmanager
def _no_exit() -> Iterator[None]:
    """argparse and its like call `sys.exit`, which would stop the event loop for every turn."""
    try:
        yield
    except SystemExit as exited:
        raise RuntimeError(f"it called sys.exit({exited.code!r})") from None
