"""Whether the process lives, and whether it can serve."""

from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import literal, select

from service.api.json_response import Json
from service.api.routing import ApiRequest, make_router

router = make_router("Health")


class Alive(BaseModel):
    status: Literal["ok"]


class Ready(Alive):
    redis: bool = Field(description="Turns go on without Redis, so this does not decide readiness.")


@router.get("/healthz", response_model=Alive)
async def alive() -> Json:
    return Json({"status": "ok"})


@router.get("/readyz", response_model=Ready)
async def ready(request: ApiRequest) -> Json:
    """A 503 while the database does not answer."""
    services = request.services
    await services.database.execute(select(literal(1)))
    return Json({"status": "ok", "redis": await services.redis.is_reachable()})
