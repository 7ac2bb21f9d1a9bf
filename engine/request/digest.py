"""The SHA-256 of a body, taken up where the body stops agreeing with the last."""

from hashlib import sha256
from typing import Any, NamedTuple

_STEP = 2**15


class Digest(NamedTuple):
    """`states` has the hash of each whole step of the `body`, with the steps before it."""

    hex: str
    body: bytes
    states: list[Any]


def digest_of(body: bytes, last: Digest | None) -> Digest:
    if len(body) < _STEP:
        return Digest(sha256(body).hexdigest(), b"", [])
    states = last.states[: _shared_steps(body, last)] if last else []
    state, view = states[-1].copy() if states else sha256(), memoryview(body)
    for start in range(len(states) * _STEP, len(body), _STEP):
        state.update(step := view[start : start + _STEP])
        if len(step) == _STEP:
            states.append(state.copy())
    return Digest(state.hexdigest(), body, states)


def _shared_steps(body: bytes, last: Digest) -> int:
    view = memoryview(last.body)
    for n in range(len(last.states)):
        if not body.startswith(view[n * _STEP : (n + 1) * _STEP], n * _STEP):
            return n
    return len(last.states)
