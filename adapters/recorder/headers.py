"""The headers of a program that calls its provider with its own key."""

import re
from collections.abc import Iterable, Mapping

from turnlog.adapters.recorder.caller import OUR_HEADERS

_OF_ONE_CONNECTION = frozenset(
    {"host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authorization", "proxy-authenticate", "expect", "content-length"}
)
_CREDENTIAL = re.compile(r"authorization|.*(?:key|token|secret)")
_SHORTEST_KEY, _SHORTEST_REAL_KEY = 8, 20


def passed_on(headers: Iterable[tuple[str, str]], *left_out: str) -> list[tuple[str, str]]:
    """All but those that were meant for us or for this connection alone."""
    dropped = _OF_ONE_CONNECTION | OUR_HEADERS | {*left_out}
    return [(name, value) for name, value in headers if name not in dropped]


def secrets_in(headers: Mapping[str, str]) -> list[str]:
    """A provider may echo one of them in an error, which is recorded."""
    values = (value for name, value in headers.items() if _CREDENTIAL.fullmatch(name))
    secrets = (value.rpartition(" ")[2] for value in values)
    return [secret for secret in secrets if len(secret) >= _SHORTEST_KEY]


def to_blank(secrets: Iterable[str], status: int) -> list[str]:
    """A placeholder for a key, such as `lm-studio`, is a word that a reply may use."""
    is_reply = 200 <= status < 300
    return [secret for secret in secrets if not is_reply or len(secret) >= _SHORTEST_REAL_KEY]
