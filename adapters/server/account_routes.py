"""Who the caller is, and tokens."""

from fastapi import APIRouter, Request, Response

from turnlog.adapters.server import bodies, schemas
from turnlog.adapters.server.access import OPERATOR_ONLY, TheLog, TheService, Who
from turnlog.adapters.server.cookie import clear_cookie, read_cookie, set_cookie
from turnlog.adapters.server.guard import bearer_token
from turnlog.adapters.server.responses import Json

router = APIRouter(tags=["Account"])


@router.get("/me", response_model=schemas.Me)
async def me(log: TheLog, caller: Who) -> Json:
    """Who the token stands for, and whether there is a model to answer."""
    model = {"has_model": log.model is not None, "model": log.model if caller.is_operator else None}
    return Json({"operator": caller.is_operator, "user": caller.user, **model})


@router.post("/login", status_code=204)
async def login(request: Request, response: Response, service: TheService, caller: Who) -> None:
    """Swap the Bearer token for an HttpOnly cookie, as opening `/?token=TOKEN` does."""
    token = bearer_token(request) or read_cookie(request)
    set_cookie(request, response, service.tokens, caller, token)


@router.post("/logout", status_code=204)
async def logout(request: Request, response: Response) -> None:
    """Drop the cookie."""
    clear_cookie(request, response)


@router.post("/tokens", status_code=201, response_model=schemas.Token, dependencies=[OPERATOR_ONLY])
async def issue_token(body: bodies.NewToken, service: TheService) -> Json:
    """Operator only. A token that reaches one user's conversations and nothing else."""
    token = service.tokens.issue(body.user, body.days)
    return Json({"user": body.user, "token": token}, 201)


@router.post("/tokens/revoke", status_code=204, dependencies=[OPERATOR_ONLY])
def revoke_tokens(body: bodies.Revocation, service: TheService) -> None:
    """Operator only. Void all of one user's tokens so far, on every server."""
    service.log.revoke(service.tokens.subject(body.user))
