"""What the request formats share."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import orjson

from turnlog.engine.model.errors import InvalidInput
from turnlog.engine.request.blocks import Block, Render
from turnlog.engine.request.pieces import Items, Piece
from turnlog.engine.request.ports import Options
from turnlog.engine.request.text import Text

CACHE_MARK = {"type": "ephemeral"}
_OURS = ("messages", "input", "model", "system", "instructions", "tools")
_WORTH_SHARING_BYTES = 200


def with_schema(system: Text, options: Options) -> Text:
    """A schema is spelled out here too, since not every provider has a field for one."""
    if not options.schema:
        return system
    wanted = f"Reply with JSON alone, fitting this schema: {orjson.dumps(options.schema).decode()}"
    return Text.join("\n\n", (system, Text(wanted)))


def with_params(body: dict[str, Any], params: Mapping[str, Any]) -> Piece:
    """A parameter given as None is left out."""
    for name in params.keys() & _OURS:
        raise InvalidInput(f"{name!r} cannot be set through a model's parameters")
    body.update({name: shared(value) for name, value in params.items()})
    return Piece([{name: value for name, value in body.items() if value is not None}])


def shared(value: Any) -> Any:
    """Something long that requests repeat, such as tool schemas, is recorded once."""
    data = orjson.dumps(value)
    return Items([_piece_of(data)]) if len(data) > _WORTH_SHARING_BYTES else value


@lru_cache(64)
def _piece_of(data: bytes) -> Piece:
    return Piece([orjson.Fragment(data)], shared=True)


def is_signed(block: Block, options: Options, model: str | None) -> bool:
    """Whether the reasoning in a block may go back to this model."""
    return bool(block.message and block.message.seq in options.signed and block.is_by(model))


def cache_marked(blocks: Sequence[Block]) -> set[int]:
    """The marks go before the newest user turn, and at the end of a tool loop so far."""
    newest = max(n for n, block in enumerate(blocks) if block.role == "user")
    return {newest - 1, len(blocks) - 1} - {newest, -1}


def for_this_request(values: Sequence[object], blocks: Sequence[Block], usually: Render) -> Piece:
    """Blocks rendered in a way that later requests will not repeat."""
    usual = [original.piece(usually) for block in blocks for original in block.originals]
    return Piece(values, usual=usual)
