"""Counting a request's tokens."""

from typing import Any

from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, make_router
from service.api.shapes import examples
from service.concurrency.offload import offload_if_large
from service.conversation.shapes import ListOf, Name, OpenShape

router = make_router("Tokens", "/v1/tokens")


class CountIn(OpenShape):
    model_config = examples({"model": "gpt-6-luna", "messages": [{"role": "user", "content": "你好"}]})

    model: Name | None = Field(None, description="Any model's name, configured or not. By default, the server's.")
    messages: ListOf[dict[str, Any]]
    tools: ListOf[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    functions: ListOf[dict[str, Any]] | None = None


class CountOut(BaseModel):
    prompt_tokens: int
    exact: bool = Field(description="False where the model's tokenizer is unknown and the count is a cautious guess.")


@router.post("/count", response_model=CountOut)
async def count_tokens(request: ApiRequest, body: CountIn) -> Json:
    """The prompt tokens of a Chat Completions request."""
    models, given = request.services.models, request.parsed
    counter = await models.counter(body.model or await models.name(None))
    tokens = await offload_if_large(len(await request.body()), lambda: counter.prompt(body.messages, given))
    return Json({"prompt_tokens": tokens, "exact": counter.exact})
