"""Whether the process lives, and whether it can serve."""

from typing import Literal

from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, make_router
from service.storage.writability import check_ready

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
    """A 503 while the database does not answer, is read-only or is full."""
    services = request.services
    await check_ready(services.database)
    return Json({"status": "ok", "redis": await services.redis.is_reachable()})
