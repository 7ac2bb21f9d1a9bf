"""How many tokens a context may have. Our sizes are estimates, so it is scaled to match."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.errors import OverBudget
from turnlog.engine.model.tokens import MESSAGE_TOKENS, Counter
from turnlog.engine.request.text import Text

UNLIMITED = 2**40
SHORTEST_CLIP = 24


class Budget(NamedTuple):
    """`tokens` as the model counts them (0 for no budget), and `capacity` as we estimate them."""

    tokens: int
    scale: float
    capacity: int

    def as_counted(self, estimate: int) -> int:
        return ceil(estimate * self.scale - 1e-6)

    def exceeded_by(self, what: str, estimate: int) -> OverBudget:
        return OverBudget(what, round(estimate * self.scale + 0.5), self.tokens)


def budget_of(conversation: ConversationAt, model: str | None) -> Budget:
    """The policy's, or the limit that this model's provider has set if that is lower."""
    state, tokens = conversation.state, conversation.policy.max_tokens
    for limited, limit in state.limits:
        if limited == model:
            tokens = min(tokens or limit, limit)
    scale = state.scale if model == state.model else 1.0
    return Budget(tokens, scale, int(tokens / scale) if tokens else UNLIMITED)


def size(text: Text, count: Counter) -> int:
    """What a text costs as a message of its own."""
    return count(str(text)) + MESSAGE_TOKENS if text else 0


def clip_limits(capacity: int) -> Iterator[int]:
    """Ever shorter. They come from a short list, so that one turn clips as the last did."""
    limit = capacity
    while limit > SHORTEST_CLIP:
        limit = max(limit * 2 // 3, SHORTEST_CLIP)
        yield limit
