"""Learning how much a model can take. A limit lapses, since servers and quotas change.

Each time that one has to be learned again, it holds for longer.
"""

import re
from functools import partial

import orjson

from turnlog.engine.log.draft import Draft
from turnlog.engine.log.visible import visible_messages
from turnlog.engine.model import events as e
from turnlog.engine.model.failures import ContextTooLong
from turnlog.engine.model.state import State
from turnlog.engine.model.tokens import MESSAGE_TOKENS, estimate
from turnlog.engine.request.recipe import rebuild

_SHARE_OF_LIMIT = 0.85
"""Of a provider's limit, what a request may take. The rest is for the reply and our error."""
_SHARE_OF_REFUSED = 0.6

# For how many requests a limit holds at first. Finding out again that a server drops text silently
# costs one poor answer, where an error costs only a moment.
_REQUESTS_IF_STATED = 16
_REQUESTS_IF_SILENT = 128
_REQUESTS_IF_REPEATED = 8
_MOST_REQUESTS = 2_048
_SLACK_OUTSIDE_LATIN = 0.4
_ASCII = re.compile(r"[\x00-\x7f]+")
_RUN = re.compile(r"(.)\1{3,}", re.DOTALL)


def limit_below(refused: int, error: ContextTooLong | None) -> int:
    """A budget that the model should accept, having refused so many tokens."""
    limit, requested = (error.limit, error.requested) if error else (None, None)
    if limit and requested and requested > limit:
        return max(int(refused * _SHARE_OF_LIMIT * limit / requested), 1)
    if limit and not requested and limit < refused:
        return max(int(_SHARE_OF_LIMIT * limit), 1)
    return max(int(refused * _SHARE_OF_REFUSED), 1)


def requests_to_hold(state: State, model: str | None, is_stated: bool) -> int:
    """0 for the first sign of a limit that the provider did not state, which may be a slip."""
    first = _REQUESTS_IF_STATED if is_stated else 0
    if earlier := state.limit_of(model):
        return min(max(first, _REQUESTS_IF_REPEATED, 4 * earlier.requests), _MOST_REQUESTS)
    return first


def unread_limit(draft: Draft, request: e.RequestRecorded, read: int) -> dict[str, object] | None:
    """The fields of a `LimitLearned`, if the model read far less of a request than was sent."""
    state, sure = draft.state, request.estimate - request.unsure
    is_far_below = partial(state.calibration.is_far_below, counted=read, floor=state.floor)
    if request.model != state.model or not is_far_below(sure):
        return None
    limit = state.limit_of(request.model)
    if limit and request.n <= limit.until and request.tokens <= limit.tokens:
        return None  # it was within what the model has read before, so our estimate is at fault
    if request.erased or not is_far_below(sure - _slack(draft, request)):
        return None
    return {
        "model": request.model or "",
        "tokens": int(_SHARE_OF_LIMIT * read),
        "requests": max(_REQUESTS_IF_SILENT, requests_to_hold(state, request.model, False)),
        "request": request.seq,
        "read": read,
        "unread_through": _unread_through(draft, request, read),
    }


def _slack(draft: Draft, request: e.RequestRecorded) -> int:
    """By how much we may have overestimated: a tokenizer merges a run such as `-----` into a few
    tokens, some need far fewer outside the Latin script, and providers write tool schemas more
    briefly than JSON does."""
    body = rebuild(draft, request).body.decode()
    tools = orjson.dumps(orjson.loads(body).get("tools")).decode()
    runs = estimate(body) - estimate(_RUN.sub(r"\1\1", body))
    return runs + int(_SLACK_OUTSIDE_LATIN * estimate(_ASCII.sub("", body))) + estimate(tools) // 2


def _unread_through(draft: Draft, request: e.RequestRecorded, read: int) -> int:
    """Such servers keep the system prompt and the newest messages."""
    room = read - estimate(draft.prompt)
    for message in visible_messages(draft, 0, request.seq, backwards=True):
        room -= message.tokens + MESSAGE_TOKENS
        if room < 0 and message.seq < request.question:
            return message.seq
    return 0
