"""What one server takes on, and the bounds of the numbers that a request may give."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

Seq = Annotated[int, Field(ge=0, lt=2**53)]
PageSize = Annotated[int, Field(ge=1, le=1_000)]


@dataclass(frozen=True, slots=True)
class Limits:
    """A turn counts while it runs, and while it waits behind another in its conversation."""

    body_bytes: int = 8 * 2**20
    turns: int = 256
    turns_per_user: int = 8
