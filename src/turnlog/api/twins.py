"""Async twins of blocking calls, so that each piece of logic is written once."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def twin(blocking: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(blocking)
    async def in_a_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        from anyio import to_thread

        return await to_thread.run_sync(partial(blocking, *args, **kwargs))

    in_a_thread.__name__ = f"a{blocking.__name__}"
    return in_a_thread
