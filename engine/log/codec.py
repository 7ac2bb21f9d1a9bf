"""An event's bytes, and the hash chain over them.

The bytes are one flat JSON object, so SQL can query them. Tabs, which JSON allows between
members and orjson never writes, divide it into sections:

    {"hash":"…" ⇥ ,"v":1,"seq":7,"at":…,"role":"user" ⇥ ,"salt1":"…","content":"Hello" ⇥ }

The hash covers the previous hash, the stream, the type, the lasting section, and the digest of
each erasable section. A purge swaps a section for its digest, so the hash still holds, and the
salt goes with the text, so the digest cannot confirm a guess.
"""

import os
import re
from binascii import b2a_base64
from collections.abc import Collection
from functools import cache, lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel, ValidationError

from turnlog.engine.model.errors import DamagedEvent, first_problem
from turnlog.engine.model.events import EVENT_TYPES, Event, EventVoided
from turnlog.engine.model.policy import Policy
from turnlog.engine.model.upcasters import UPCASTERS

Row = tuple[int, str, bytes]
"""A stored event: its seq, type and bytes."""

HASH = slice(9, 52)
"""Where an event's bytes hold its hash: SHA-256, in unpadded base64."""

_WELL_BEGUN = re.compile(rb'\{"hash":"[A-Za-z0-9+/]{43}"')
_LASTING_STARTS = 54
_VERSION_MARKS = {name: b',"v":%d,' % kind.version for name, kind in EVENT_TYPES.items()}
_ERASED = b',"erased":true,"digest'
_Fields = tuple[tuple[str, Any], ...]


class _Layout(NamedTuple):
    """`groups` are the lasting fields and then each erasable group, as far as they were given."""

    version: bytes
    groups: tuple[_Fields, ...]


def encode(event: Event, stream: str, previous_hash: bytes) -> bytes:
    layout = _layout(type(event), tuple(event.__pydantic_fields_set__))
    values = event.__dict__
    lasting, *groups = [
        orjson.dumps(
            {name: value for name, default in fields if (value := values[name]) != default}, _nested
        )[1:-1]
        for fields in layout.groups
    ]
    lasting = layout.version + lasting
    sections, digests = [lasting], b""
    salts = b2a_base64(os.urandom(12 * len(groups))) if groups else b""
    for number, members in enumerate(groups, 1):
        salt = salts[16 * number - 16 : 16 * number]
        section = b',"salt%d":"%b"%b%b' % (number, salt, b"," if members else b"", members)
        sections.append(section)
        digests += sha256(section).digest()
    link = _link(previous_hash, stream, event.type, lasting, digests)
    return b'{"hash":"%b"\t%b\t}' % (link, b"\t".join(sections))


def decode(row: Row, conversation: str) -> Event:
    """Raises `DamagedEvent`, which names `conversation`."""
    seq, type_name, data = row
    kind = EVENT_TYPES.get(type_name)
    if kind is None:
        raise DamagedEvent(conversation, seq, f"its type {type_name!r} is unknown")
    try:
        if data.startswith(_VERSION_MARKS[type_name], _LASTING_STARTS):
            event: Event = kind.__pydantic_validator__.validate_json(data)
        else:
            event = kind.model_validate(_upcast(kind, orjson.loads(data)))
    except ValidationError as error:
        raise DamagedEvent(conversation, seq, first_problem(error)) from None
    except (ValueError, TypeError):
        raise DamagedEvent(conversation, seq, "its bytes are not an event") from None
    except KeyError:
        raise DamagedEvent(conversation, seq, "its version is unknown") from None
    if event.seq != seq:
        raise DamagedEvent(conversation, seq, f"event {event.seq} stands in its place")
    return event


def _upcast(kind: type[Event], fields: dict[str, Any]) -> dict[str, Any]:
    """Raises `KeyError` unless it is of an earlier version that we know."""
    version = fields["v"]
    while True:
        fields = UPCASTERS[kind.type, version](fields)
        version += 1
        if version == kind.version:
            return fields


def stored_hash(data: bytes) -> bytes:
    return data[HASH]


def computed_hash(row: Row, stream: str, previous_hash: bytes) -> bytes:
    """What the row's hash must be. Raises `ValueError` if the bytes have lost their shape."""
    _, type_name, data = row
    first, lasting, *sections, last = data.split(b"\t")
    if first != b'{"hash":"%b"' % data[HASH] or last != b"}":
        raise ValueError("not an event")
    digests = b"".join(_digest(number, section) for number, section in enumerate(sections, 1))
    return _link(previous_hash, stream, type_name, lasting, digests)


def erase(data: bytes, groups: Collection[int] | None = None) -> bytes:
    """The bytes without the erasable groups with these numbers (from 1), or without any."""
    first, lasting, *sections, last = data.split(b"\t")
    for number, section in enumerate(sections, 1):
        if groups is None or number in groups:
            sections[number - 1] = _stub(number, _digest(number, section))
    return b"\t".join([first, lasting, *sections, last])


def void(row: Row) -> Row:
    """A row with nothing left but its place in the chain."""
    seq, _, data = row
    link = data[HASH] if _WELL_BEGUN.match(data) else b"A" * 43
    lasting = b',"v":1,"seq":%d,"at":0,"erased":true' % seq
    return seq, EventVoided.type, b'{"hash":"%b"\t%b\t}' % (link, lasting)


def _stub(number: int, digest: bytes) -> bytes:
    return b'%b%d":"%b"' % (_ERASED, number, digest.hex().encode())


def _digest(number: int, section: bytes) -> bytes:
    if not section.startswith(_ERASED):
        return sha256(section).digest()
    digest = bytes.fromhex(section[-65:-1].decode())
    if section != _stub(number, digest):  # or text could hide in a section that no hash covers
        raise ValueError("not an erased section")
    return digest


def _link(previous: bytes, stream: str, type_name: str, lasting: bytes, digests: bytes) -> bytes:
    covered = b"\t".join((previous, stream.encode(), type_name.encode(), lasting, digests))
    return b2a_base64(sha256(covered).digest())[:43]


def _nested(value: BaseModel) -> dict[str, Any]:
    values = value.__dict__
    if isinstance(value, Policy):  # its defaults may change, unlike those of the other shapes
        return {name: values[name] for name in sorted(value.model_fields_set)}
    return {
        name: values[name]
        for name, default in _defaults(type(value))
        if name == "type" or values[name] != default
    }


@cache
def _defaults(kind: type[BaseModel]) -> _Fields:
    return tuple((name, field.default) for name, field in kind.model_fields.items())


@lru_cache(1_024)
def _layout(kind: type[Event], given: tuple[str, ...]) -> _Layout:
    lasting = {name: default for name, default in _defaults(kind) if name in given}
    groups = [[name for name in group if name in given] for group in kind.erasable]
    while len(groups) > 1 and not groups[-1]:
        groups.pop()
    erasable = tuple(tuple((name, lasting.pop(name)) for name in group) for group in groups)
    return _Layout(_VERSION_MARKS[kind.type], (tuple(lasting.items()), *erasable))
