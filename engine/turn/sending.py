"""Sending a recorded request, again if the provider fails before it has said anything."""

import random
from collections.abc import Callable
from typing import Literal

import anyio

from turnlog.engine.model.failures import ProviderError
from turnlog.engine.model.limits import MAX_REPLY_CHARS
from turnlog.engine.request.ports import Completion, Emit, Model

_FIRST_WAIT_SECONDS = 0.4
_LONGEST_WAIT_SECONDS = 120


async def send(
    model: Model,
    body: bytes,
    retries: int,
    silence: float | None,
    emit: Emit | None = None,
    notify: Callable[[str], None] | None = None,
) -> Completion:
    """With a limit on `silence`, it does not wait long for a provider that says to come back."""
    delivered = 0

    async def deliver(kind: Literal["text", "reasoning"], text: str) -> None:
        nonlocal delivered
        delivered += len(text)
        if delivered > MAX_REPLY_CHARS:
            raise ProviderError(f"the reply passed the limit of {MAX_REPLY_CHARS:,} characters")
        if emit:
            await emit(kind, text)

    attempt = 0
    while True:
        try:
            return await model.send(body, deliver, silence)
        except ProviderError as error:
            wait = error.retry_after
            if wait is None:
                wait = _FIRST_WAIT_SECONDS * 2**attempt * random.uniform(0.5, 1)
            too_late = anyio.current_time() + wait >= anyio.current_effective_deadline()
            too_late |= bool(silence) and wait > _LONGEST_WAIT_SECONDS
            if delivered or not error.retryable or attempt >= retries or too_late:
                raise
            if notify:
                notify(f"{error}; trying again")
        attempt += 1
        await anyio.sleep(wait)
