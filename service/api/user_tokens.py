"""User tokens: what an application's server hands to a browser in place of its key."""

from datetime import datetime

from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, make_router
from service.api.shapes import examples
from service.conversation.shapes import ClosedShape, ListOf, Name
from service.storage.keys import Permission, UserGrant

router = make_router("User tokens", "/v1/users/{user:path}/tokens")


class TokenIn(ClosedShape):
    model_config = examples({"expires_in": 900, "tokens_per_day": 500_000})

    expires_in: int = Field(3600, ge=1, le=86_400, description="Seconds. By default, an hour; at most a day.")
    permissions: ListOf[Permission] = Field([], description="What it may do beyond chatting in its user's sessions.")
    requests_per_minute: int | None = Field(
        120, ge=1, le=10**9, description="Counted over all of the user's tokens. By default, 120; null for no limit."
    )
    tokens_per_day: int | None = Field(
        5_000_000,
        ge=1,
        le=10**15,
        description="Counted over all that the user spends, by UTC day. By default, 5,000,000; null for no limit.",
    )


class TokenOut(BaseModel):
    token: str
    expires_at: datetime


class RevokedOut(BaseModel):
    revoked: bool


@router.post("", status_code=201, response_model=TokenOut)
async def create_user_token(request: ApiRequest, user: Name, body: TokenIn | None = None) -> Json:
    """A bearer token that opens this user's sessions and nothing else. It ends with its key, and with its user."""
    body = body or TokenIn()
    grant = UserGrant(user, tuple(dict.fromkeys(body.permissions)), body.requests_per_minute, body.tokens_per_day)
    token, expires_at = await request.services.user_tokens.create(request.caller, grant, body.expires_in)
    return Json({"token": token, "expires_at": expires_at}, 201, {"cache-control": "no-store"})


@router.post("/revoke", response_model=RevokedOut)
async def revoke_user_tokens(request: ApiRequest, user: Name) -> Json:
    """End all of this user's tokens: here at once, and on other replicas within a second."""
    await request.services.user_tokens.revoke(request.caller.tenant, user)
    return Json({"revoked": True})
