"""Async twins of blocking calls, so that each piece of logic is written once."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def twin(blocking: Callable[P, T], waits: bool = False) -> Callable[P, Coroutine[Any, Any, T]]:
    """One that `waits` for a model stays out of the shared pool of threads, which it could fill."""

    @wraps(blocking)
    async def in_a_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        import anyio

        limiter = anyio.CapacityLimiter(1) if waits else None
        return await anyio.to_thread.run_sync(partial(blocking, *args, **kwargs), limiter=limiter)

    in_a_thread.__name__ = f"a{blocking.__name__}"
    return in_a_thread
