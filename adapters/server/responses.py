"""JSON out, and every failure in one shape, which is also the one that OpenAI's clients read."""

import logging
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import turnlog
from turnlog.engine.model.limits import clean_text

logger = logging.getLogger("turnlog.server")

_LONGEST_MESSAGE = 1_000
_STATUSES: dict[type[Exception], int] = {
    turnlog.LimitExceeded: 413,
    turnlog.InvalidInput: 422,
    turnlog.OverBudget: 422,
    turnlog.NotFound: 404,
    turnlog.NotOwner: 409,
    turnlog.Conflict: 409,
    turnlog.ConversationClosed: 409,
    turnlog.NoModel: 409,
    turnlog.DamagedEvent: 500,
    turnlog.StoreError: 503,
}


class Refused(Exception):
    """The server's own refusal. `code` is for programs, and `message` for people."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        extra = dict(headers or {})
        if self.status == 401:
            extra["WWW-Authenticate"] = "Bearer"
        elif self.status in (429, 503):
            extra["Retry-After"] = "1"
        error = {
            "message": clean_text(str(self)[:_LONGEST_MESSAGE]),
            "type": "invalid_request_error" if self.status < 500 else "server_error",
            "param": None,
            "code": self.code,
        }
        return Json({"error": error}, self.status, extra)


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(content)


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, default=lambda model: model.model_dump(mode="json"))


def handle_errors(app: FastAPI) -> None:
    for kind in (Refused, turnlog.TurnlogError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> Response:
    match error:
        case Refused():
            return error.response()
        case turnlog.TurnlogError():
            return _from_library(request, error).response()
        case RequestValidationError():
            return Refused(422, "invalid_input", _first_problem(error)).response()
        case HTTPException(status_code=status):
            code = HTTPStatus(status).name.lower()
            return Refused(status, code, error.detail).response(error.headers)
    return Refused(500, "internal_error", "the server failed; its log says why").response()


def _from_library(request: Request, error: turnlog.TurnlogError) -> Refused:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    code, message = re.sub(r"\B(?=[A-Z])", "_", type(error).__name__).lower(), str(error)
    if status >= 500:
        logger.error("%s", message)
        if not request.auth.is_operator:  # it may name the store, or another user's conversation
            message = "the server cannot do that now; its log says why"
    return Refused(status, code, message)


def _first_problem(error: RequestValidationError) -> str:
    """Without the input, which may be huge or secret."""
    problem = max(error.errors(), key=lambda found: len(found["loc"]))
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
