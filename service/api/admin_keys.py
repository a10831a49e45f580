"""Tenants' keys. A tenant exists as soon as a key names it."""

from datetime import datetime

from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, OldestFirst, Page, make_router, page_of
from service.api.shapes import examples
from service.conversation.sessions import DEFAULT_TENANT
from service.conversation.shapes import ClosedShape, Name, Tenant

router = make_router("Admin: keys", "/admin/keys")


class KeyIn(ClosedShape):
    model_config = examples({"tenant": "shop", "requests_per_minute": 600})

    tenant: Tenant = DEFAULT_TENANT
    name: Name | None = Field(None, description="A note on what the key is for.")
    requests_per_minute: int | None = Field(None, ge=1, le=10**9)
    tokens_per_day: int | None = Field(None, ge=1, le=10**15, description="Input and output of its turns, by UTC day.")


class KeyOut(BaseModel):
    id: str
    tenant: str
    name: str | None
    requests_per_minute: int | None
    tokens_per_day: int | None
    created_at: datetime
    revoked_at: datetime | None


class NewKeyOut(KeyOut):
    key: str = Field(description="Shown this once.")


@router.post("", status_code=201, response_model=NewKeyOut)
async def create_key(request: ApiRequest, body: KeyIn) -> Json:
    row, secret = await request.services.keys.create(**body.model_dump())
    return Json(row._asdict() | {"key": secret}, 201)


@router.get("", response_model=Page[KeyOut])
async def list_keys(request: ApiRequest, paging: OldestFirst, tenant: Tenant | None = None) -> Json:
    return page_of([row._asdict() for row in await request.services.keys.page(paging, tenant)], paging)


@router.delete("/{key_id}", response_model=KeyOut)
async def revoke_key(request: ApiRequest, key_id: str) -> Json:
    """It and the user tokens that it made stop working here at once, and on other replicas within a second."""
    revoked = await request.services.keys.revoke(key_id)
    request.services.user_tokens.recheck_all()
    return Json(revoked._asdict())
