"""How many tokens a context may have. Our sizes are estimates, so it is scaled to match."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from turnlog.engine.log.conversation import ConversationAt
from turnlog.engine.model.errors import OverBudget
from turnlog.engine.model.policy import Policy
from turnlog.engine.model.tokens import MESSAGE_TOKENS, Counter
from turnlog.engine.request.context import ContextSpec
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


def budget_of(conversation: ConversationAt, spec: ContextSpec) -> Budget:
    """The policy's or, if that is lower, the limit that is being tried or was learned."""
    state, tokens, limit = conversation.state, conversation.policy.max_tokens, spec.limit
    if state.limits and not limit:
        learned = state.limit_of(spec.model or "")
        limit = learned.tokens if learned and state.requests < learned.until else 0
    if limit:
        tokens = min(tokens or limit, limit)
    scale = state.calibration.scale if spec.model == state.model else 1.0
    return Budget(tokens, scale, int(tokens / scale) if tokens else UNLIMITED)


def stretched_to(needed: int, budget: Budget, policy: Policy) -> Budget:
    """A budget that holds what never gives way. Raises `OverBudget` if the policy's cannot.

    A learned limit or scale may be wrong, and only a request can show that. So neither ever stops
    one from being sent.
    """
    if needed <= budget.capacity:
        return budget
    most = policy.max_tokens or UNLIMITED
    if needed > most:
        what = "the system prompt, tool schemas, pins and newest user message"
        raise budget._replace(tokens=most, scale=max(budget.scale, 1)).exceeded_by(what, needed)
    capacity = min(needed + needed // 4, most)  # with a little room for the steps of a tool loop
    tokens = min(budget.as_counted(capacity), most)
    return Budget(tokens, tokens / capacity, capacity)


def size(text: Text, count: Counter) -> int:
    """What a text costs as a message of its own."""
    return count(str(text)) + MESSAGE_TOKENS if text else 0


def clip_limits(capacity: int) -> Iterator[int]:
    """Ever shorter. They come from a short list, so that one turn clips as the last did."""
    limit = capacity
    while limit > SHORTEST_CLIP:
        limit = max(limit * 2 // 3, SHORTEST_CLIP)
        yield limit
