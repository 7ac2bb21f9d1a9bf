"""Providers' errors, which have no common shape, as our typed ones.

The status and the code decide first, and the wording only sharpens what they say. An error that we
cannot place is a `RequestRefused`, whose cause a turn finds out by trying.
"""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from turnlog.engine.model.failures import ContextTooLong, Flagged, ProviderError, RequestRefused
from turnlog.engine.model.limits import clean_text

_TOO_LONG = re.compile(
    r"context[ _](?:length|window|size|limit)|prompt is too long|input token count"
    r"|input is too long|request[ _]too[ _]large|too many (?:input )?tokens"
    r"|maximum (?:prompt|model) length|exceed_context"
    r"|reduce the length|exceeded model token limit|range of input length",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"(\d+) maximum|(?:length is|allowed \(|size \(|length of|limit:?) ?(\d+)|\"n_ctx\": (\d+)",
    re.IGNORECASE,
)
_REQUESTED = re.compile(
    r"too long: (\d+)|(?:requested:?(?: about)?|resulted in|request \(|count \() ?(\d+)"
    r"|\"n_prompt_tokens\": (\d+)",
    re.IGNORECASE,
)
_PASSING = re.compile(r"overloaded|rate_limit|server_error|api_error|unavailable", re.IGNORECASE)
_RATE = re.compile(r"rate[ _]limit|per (?:min|sec|hour|day)|throttl|\b[TR]P[MD]\b", re.IGNORECASE)
_SPENT = re.compile(
    r"insufficient[ _](?:quota|balance|credits)|spend(?:ing)?[ _]limit|billing_|credit balance"
    r"|exceeded_current_quota|usage limits",
    re.IGNORECASE,
)
_FLAGGED = re.compile(
    r"content[ _](?:filter|policy|management)|policy_violation|invalid_prompt|was flagged"
    r"|data_?inspection_?failed|high risk|content exists risk|safety_check|_sensitive|敏感",
    re.IGNORECASE,
)
_ABOUT_MEDIA = re.compile(r"\b(?:image|audio|vision|multi-?modal|file)", re.IGNORECASE)
_ABOUT_THE_ACCOUNT_OR_SETTINGS = re.compile(
    r'": "(?:(?:unsupported|unknown)_parameter|unsupported_value|model_not_found|billing_'
    r"|insufficient_quota|your credit balance|you have reached your specified|api key not valid)",
    re.IGNORECASE,
)
"""Only at the start of a field, since a 400 may go on to quote what a user wrote."""


def read_failure(
    provider: str, body: Any, status: int | None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """`status` is None for an error inside a stream that began well."""
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    if isinstance(body, list) and body:
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else body
    said = (error.get("message") or error.get("detail")) if isinstance(error, dict) else error
    whole = json.dumps(error, ensure_ascii=False)[:10_000]
    said = clean_text(" ".join(str(said or whole).split())[:500])
    message = f"{provider} answered {status}: {said}" if status else f"{provider} failed: {said}"
    code = status or (error.get("code") if isinstance(error, dict) else None)
    code = code if isinstance(code, int) and 400 <= code < 600 else None
    failure = _kind(code, whole)(message, status=status)
    if isinstance(failure, ContextTooLong):
        failure.limit, failure.requested = _number(_LIMIT, whole), _number(_REQUESTED, whole)
    elif not isinstance(failure, Flagged):
        failure.retryable = _may_pass(code, whole, (headers or {}).get("x-should-retry"))
        failure.retry_after = _retry_after(headers or {})
    return failure


def _kind(code: int | None, whole: str) -> type[ProviderError]:
    is_spent = code != 400 and _SPENT.search(whole)
    if code in (401, 402) or is_spent or _ABOUT_THE_ACCOUNT_OR_SETTINGS.search(whole):
        return ProviderError
    if code == 429 or (code != 413 and _RATE.search(whole)):
        # Waiting cannot help a request that alone is over the limit for a minute.
        limit, requested = _number(_LIMIT, whole), _number(_REQUESTED, whole)
        if limit and requested and requested > limit:
            return ContextTooLong
        return RequestRefused if code == 400 else ProviderError
    if code == 413 or _TOO_LONG.search(whole):
        return ContextTooLong
    if code == 451 or _FLAGGED.search(whole):
        return Flagged
    if code in (404, 500):  # how some servers say that a model takes no images
        return RequestRefused if _ABOUT_MEDIA.search(whole) else ProviderError
    is_about_request = code in (400, 415, 422) if code else not _PASSING.search(whole)
    return RequestRefused if is_about_request else ProviderError


def _may_pass(code: int | None, whole: str, should_retry: str | None) -> bool:
    if _SPENT.search(whole):
        return False
    if should_retry in ("true", "false"):
        return should_retry == "true"
    if code is None or code == 400:
        return bool(_RATE.search(whole) or (code is None and _PASSING.search(whole)))
    return code in (408, 409, 429) or code >= 500


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(next(group for group in match.groups() if group)) if match else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    if header := headers.get("retry-after"):
        with suppress(ValueError):
            return max(0.0, float(header))
        with suppress(ValueError):
            return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
