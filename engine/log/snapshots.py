"""A state as bytes, so that opening a conversation need not replay all of it."""

from zlib import crc32

import orjson

from turnlog.engine.model.calibration import Calibration
from turnlog.engine.model.state import Limit, State

SNAPSHOT_EVERY = 64
_SNAPSHOT_VERSION = 2
_NAMES_IN_VERSION_1 = {"opening": "first_question", "repeater": "newest_repeat"}


def take_snapshot(state: State, chain_hash: bytes) -> bytes:
    changed = {name: value for name, value in vars(state).items() if value != getattr(State, name)}
    body = orjson.dumps([_SNAPSHOT_VERSION, chain_hash.decode(), changed], default=list)
    return b"%08x%b" % (crc32(body), body)


def restore_snapshot(data: bytes) -> tuple[State, bytes] | None:
    """The state and the chain's hash, or None if the snapshot is damaged or of another version."""
    if data[:8] != b"%08x" % crc32(data[8:]):
        return None
    version, chain_hash, changed = orjson.loads(data[8:])
    if version == 1:
        changed = {_NAMES_IN_VERSION_1.get(name, name): value for name, value in changed.items()}
        changed.pop("scale", None)  # the provider's next count gives it again
    elif version != _SNAPSHOT_VERSION:
        return None
    state = State(**changed)
    state.skills, state.pins = tuple(state.skills), tuple(state.pins)
    state.calibration, state.withheld = Calibration(*state.calibration), tuple(state.withheld)
    state.presumed = tuple(state.presumed)
    state.limits = tuple(Limit(*limit) for limit in state.limits)
    state.withheld_attachments = tuple((model, seq) for model, seq in state.withheld_attachments)
    return state, chain_hash.encode()
