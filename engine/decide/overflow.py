"""Learning from a provider that found a request too long."""

from turnlog.engine.log.draft import Draft
from turnlog.engine.model import events as e
from turnlog.engine.model.failures import ContextTooLong
from turnlog.engine.request.context import ContextSpec
from turnlog.engine.request.ports import ContextPort

_SHARE_OF_LIMIT = 0.85
"""Of a provider's limit, what a request may take. The rest is for the reply and our error."""
_SHARE_OF_REFUSED = 0.6


def learn_limit(
    draft: Draft, contexts: ContextPort, spec: ContextSpec, refused: int, error: ContextTooLong
) -> None:
    """Remember a budget below the `refused` tokens that the model should accept.

    Raises `OverBudget` if not even the question would fit, and the useless limit is not kept.
    """
    share = _SHARE_OF_REFUSED
    if error.limit and error.requested and error.requested > error.limit:
        share = _SHARE_OF_LIMIT * error.limit / error.requested
    tokens = int(refused * share)
    if error.limit and not error.requested and error.limit < refused:
        tokens = int(_SHARE_OF_LIMIT * error.limit)
    draft.record(e.LimitLearned(**draft.stamp(), model=spec.model or "", tokens=max(tokens, 1)))
    contexts.build(draft, spec)
