"""Providers' errors, which have no common shape, as our typed ones."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from turnlog.engine.model.failures import ContextTooLong, ProviderError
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


def read_failure(
    provider: str, body: Any, status: int | None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """`status` is None for an error inside a stream that began well."""
    if isinstance(body, str):
        with suppress(ValueError):
            body = json.loads(body)
    if isinstance(body, list) and body:
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else body
    said = (error.get("message") or error.get("detail")) if isinstance(error, dict) else error
    whole = json.dumps(error, ensure_ascii=False)[:10_000]
    said = clean_text(" ".join(str(said or whole).split())[:500])
    message = f"{provider} answered {status}: {said}" if status else f"{provider} failed: {said}"
    if status == 413 or _TOO_LONG.search(whole):
        too_long = ContextTooLong(message, status=status)
        too_long.limit, too_long.requested = _number(_LIMIT, whole), _number(_REQUESTED, whole)
        return too_long
    code = status or (error.get("code") if isinstance(error, dict) else None)
    if isinstance(code, int):
        retryable = (code in (408, 409, 429) or code >= 500) and "insufficient_quota" not in whole
    else:
        retryable = bool(_PASSING.search(whole))
    wait = _retry_after((headers or {}).get("retry-after"))
    return ProviderError(message, status=status, retryable=retryable, retry_after=wait)


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(next(group for group in match.groups() if group)) if match else None


def _retry_after(header: str | None) -> float | None:
    from email.utils import parsedate_to_datetime

    if header:
        with suppress(ValueError):
            return max(0.0, float(header))
        with suppress(ValueError):
            return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
