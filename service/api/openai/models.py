"""The models that callers may choose."""

from typing import Any, Literal

from pydantic import BaseModel

from service.api.json_response import Json
from service.api.routing import ApiRequest, make_router
from service.conversation.errors import NotFound

router = make_router("OpenAI: Models", "/v1")


class ModelOut(BaseModel):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelsOut(BaseModel):
    object: Literal["list"]
    data: list[ModelOut]


def _view(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "longtalk"}


@router.get("/models", response_model=ModelsOut)
async def list_models(request: ApiRequest) -> Json:
    """Those that are configured, and those that the providers list."""
    return Json({"object": "list", "data": [_view(name) for name in await request.services.models.names()]})


@router.get("/models/{model:path}", response_model=ModelOut)
async def read_model(request: ApiRequest, model: str) -> Json:
    if model not in await request.services.models.names():
        raise NotFound("No such model. GET /v1/models lists the choices.", code="model_not_found", param="model")
    return Json(_view(model))
