"""OpenAI's embeddings, passed to the provider that serves the model, and recorded."""

from base64 import b64encode
from typing import Annotated, Any, Literal

import numpy as np
import orjson
from pydantic import BaseModel, Field, StrictInt, field_validator
from starlette.responses import Response

from service.api.openai.common import unknown_model_as_404
from service.api.routing import ApiRequest, make_router
from service.api.shapes import examples
from service.concurrency.offload import offload_if_large
from service.conversation.errors import UpstreamTimeout
from service.conversation.shapes import ListOf, Name, OpenShape
from service.providers.embeddings import Batch, Input, estimated_usage
from service.turns.requests import split_params

router = make_router("OpenAI: Embeddings", "/v1")

MAX_INPUTS = 2048
"""In one request, as at OpenAI."""

Text = Annotated[str, Field(min_length=1)]
Tokens = Annotated[ListOf[StrictInt], Field(min_length=1)]


class EmbeddingsIn(OpenShape):
    """Other fields, such as `dimensions` and `user`, go to the provider as they are."""

    model_config = examples({"model": "text-embedding-3-small", "input": "Where is my order?"})

    model: Name
    input: Text | ListOf[Text] | Tokens | ListOf[Tokens] = Field(union_mode="left_to_right")
    encoding_format: Literal["float", "base64"] | None = None

    @field_validator("input")
    @classmethod
    def _is_within_limits(cls, given: Any) -> Any:
        if not 0 < len(_inputs(given)) <= MAX_INPUTS:
            raise ValueError(f"must hold 1 to {MAX_INPUTS} texts")
        return given


class EmbeddingOut(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class EmbeddingsOut(BaseModel):
    object: Literal["list"]
    model: str
    data: list[EmbeddingOut]
    usage: dict[str, int]


def _inputs(given: Any) -> list[Input]:
    return [given] if isinstance(given, str) or (given and isinstance(given[0], int)) else given


def _encoded(body: EmbeddingsIn, batches: list[Batch]) -> bytes:
    is_packed = body.encoding_format == "base64"
    data = [
        {"object": "embedding", "index": at, "embedding": b64encode(row.astype("<f4")).decode() if is_packed else row}
        for at, row in enumerate(np.concatenate([batch.vectors for batch in batches]))
    ]
    tokens = sum(batch.usage.prompt_tokens for batch in batches)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    answer = {"object": "list", "model": body.model, "data": data, "usage": usage}
    return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)


@router.post("/embeddings", response_model=EmbeddingsOut)
async def create_embeddings(request: ApiRequest, body: EmbeddingsIn) -> Response:
    """Vectors from the provider that serves `model`. Only the usage is stored, and it counts against the quota."""
    services, caller, inputs = request.services, request.caller, _inputs(body.input)
    await services.allowances.check_quota(request.grant)
    params, _ = split_params(body.model_extra or {})
    batches: list[Batch] = []
    try:
        with unknown_model_as_404():
            async for batch in services.models.embed_batches(body.model, inputs, params):
                await services.ledger.record_embeddings(caller, body.model, batch.usage)
                batches.append(batch)
    except UpstreamTimeout:  # The provider finishes a call that nobody waits for, and bills it.
        done = sum(len(batch.vectors) for batch in batches)
        abandoned = inputs[done : done + services.models.embedding_batch(body.model)]
        await services.ledger.record_embeddings(caller, body.model, estimated_usage(abandoned))
        raise
    size = sum(batch.vectors.size for batch in batches)
    return Response(await offload_if_large(size, lambda: _encoded(body, batches)), media_type="application/json")
