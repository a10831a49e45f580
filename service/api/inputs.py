"""Reads a request's body and query string within their limits, in front of every route."""

import re
from collections.abc import AsyncIterator, Collection
from typing import Any

import orjson
from fastapi import Request
from pydantic import TypeAdapter, ValidationError

from service.api.errors import invalid_request
from service.conversation.errors import InvalidRequest, TooLarge
from service.conversation.jsontext import check_containers, check_value_count, loads
from service.conversation.settings.limits import LimitSettings

_MAX_QUERY_PARAMETERS = 32
"""Each metadata filter is a condition in SQL."""
_SCHEMA_FIELDS = ("tools", "functions", "tool_choice", "function_call", "response_format", "text")
"""Where a body holds definitions for the model. They are laid out and counted again whenever they change."""


async def body_parts(request: Request, limits: LimitSettings, *, from_token: bool) -> AsyncIterator[bytes]:
    limit, setting = limits.max_body_bytes, "LONGTALK_MAX_BODY_BYTES"
    if from_token and limits.max_token_body_bytes < limit:
        limit, setting = limits.max_token_body_bytes, "LONGTALK_MAX_TOKEN_BODY_BYTES"

    def check(size: int) -> None:
        if size > limit:
            raise TooLarge(f"The request body is larger than {limit} bytes ({setting}).")

    check(int(request.headers.get("content-length") or 0))
    size = 0
    async for part in request.stream():
        size += len(part)
        check(size)
        yield part


def parse_body(raw: bytes, limits: LimitSettings) -> Any:
    check_value_count(raw, limits)
    try:
        body = loads(raw) if raw else None
    except orjson.JSONDecodeError as error:
        raise InvalidRequest(f"The request body is not valid JSON: {error}.", code="invalid_json") from None
    check_containers(raw, body, limits)
    if len(raw) > limits.max_tools_bytes and isinstance(body, dict):
        for name in _SCHEMA_FIELDS:
            if len(orjson.dumps(body.get(name))) > limits.max_tools_bytes:
                message = f"`{name}` takes more than {limits.max_tools_bytes} bytes (LONGTALK_MAX_TOOLS_BYTES)."
                raise TooLarge(message, param=name)
    return body


def validate_body(shape: TypeAdapter[Any], body: Any) -> Any:
    try:
        return shape.validate_python(body)
    except ValidationError as error:
        raise invalid_request(error.errors(include_url=False, include_input=False)) from None


def check_query(request: Request, known: Collection[str]) -> None:
    """Refuse a query parameter that would be ignored: a misspelt filter would select everything."""
    seen: set[str] = set()
    for name, _ in request.query_params.multi_items():
        if re.sub(r"\[.+\]$", "[KEY]", name) not in known:
            takes = ", ".join(f"`{each}`" for each in known) or "none"
            message = f"Unknown query parameter `{name[:100]}`. This route takes {takes}."
            raise InvalidRequest(message, code="unknown_parameter", param=name[:100])
        if name in seen:
            raise InvalidRequest(f"The query parameter `{name[:100]}` is given twice.", param=name[:100])
        seen.add(name)
    if len(seen) > _MAX_QUERY_PARAMETERS:
        raise InvalidRequest(f"A request can have {_MAX_QUERY_PARAMETERS} query parameters.")
