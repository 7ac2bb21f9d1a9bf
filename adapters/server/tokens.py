"""Who is calling. Tokens are signed with the operator's, so every server that has it knows them."""

import hashlib
import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass
from functools import cached_property

import orjson

from turnlog import InvalidInput, Log
from turnlog.engine.model.limits import clean_name

DEFAULT_DAYS = 30
MOST_DAYS = 3_650
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True, slots=True)
class Caller:
    """The operator, if `user` is None. Their token was `issued` at that Unix nanosecond."""

    user: str | None
    issued: int = 0

    @property
    def is_operator(self) -> bool:
        return self.user is None


class Tokens:
    def __init__(self, operator_token: str) -> None:
        if not (operator_token.isascii() and operator_token.isprintable()):
            raise InvalidInput("the token must be printable ASCII, to fit in a header")
        if not operator_token or operator_token != operator_token.strip():
            raise InvalidInput("the token must not be empty, or start or end with a space")
        self._operator_token = operator_token.encode()

    @cached_property
    def _key(self) -> bytes:
        # Slow to derive, because a user can test guesses at the operator's token against theirs.
        return hashlib.scrypt(self._operator_token, salt=b"turnlog tokens", n=2**14, r=8, p=1)

    def issue(self, user: str | None, days: float = DEFAULT_DAYS) -> str:
        """A token for a user or, with None, one that stands for the operator's."""
        if not 0 < days <= MOST_DAYS:
            raise InvalidInput(f"a token must last more than 0 days and at most {MOST_DAYS:,}")
        name = None if user is None else clean_name(user, "the user")
        expires = int(time.time() + days * _SECONDS_A_DAY)
        claim = _encoded(orjson.dumps([name, expires, time.time_ns()]))
        return (claim + b"." + self._signature(claim)).decode()

    def caller(self, token: str) -> Caller | None:
        """None if the token is wrong or has expired."""
        given = token.encode(errors="replace")
        if hmac.compare_digest(given, self._operator_token):
            return Caller(None)
        claim, _, signature = given.partition(b".")
        if not hmac.compare_digest(signature, self._signature(claim)):
            return None
        user, expires, *issued = orjson.loads(urlsafe_b64decode(claim + b"=="))
        return Caller(user, *issued) if time.time() < expires else None

    def subject(self, user: str) -> str:
        """What a revocation names. It must outlast the user's purge, so cannot be their id."""
        return self._signature(b"revoked " + clean_name(user, "the user").encode()).decode()

    async def valid_caller(self, token: str, log: Log) -> Caller | None:
        """`caller`, and None also if the token was revoked."""
        caller = self.caller(token)
        if caller is None or caller.user is None:
            return caller
        revoked = await log.arevoked_at(self.subject(caller.user))
        return None if revoked and caller.issued <= revoked else caller

    def _signature(self, claim: bytes) -> bytes:
        return _encoded(hmac.digest(self._key, claim, "sha256"))


def user_token(user: str, *, token: str, days: float = DEFAULT_DAYS) -> str:
    """A token that reaches only this user's conversations, on any server run with `token`."""
    return Tokens(token).issue(clean_name(user, "the user"), days)


def revoke_tokens(log: Log, user: str, *, token: str) -> None:
    """Void a user's tokens so far, on every server that runs on this log with `token`."""
    log.revoke(Tokens(token).subject(user))


def _encoded(data: bytes) -> bytes:
    return urlsafe_b64encode(data).rstrip(b"=")
