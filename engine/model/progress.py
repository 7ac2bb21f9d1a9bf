"""How long work tells its caller how far it has got."""

from collections.abc import Callable

Progress = Callable[[int, int], object]
"""Told how much is done, and how much there is."""


def unwatched(done: int, total: int) -> None:
    pass
