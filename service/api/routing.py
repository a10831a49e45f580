"""What every route shares: its request, its body's limits, paging, and the documented errors."""

import codecs
import hashlib
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any, Generic, Literal, TypeVar, cast

import orjson
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from service.api.json_response import Json
from service.concurrency.offload import offload_if_large
from service.conversation.errors import InvalidRequest, TooLarge
from service.conversation.jsontext import loads, nests_deeper
from service.conversation.sessions import Caller, Session
from service.conversation.shapes import Name
from service.services import Services
from service.storage.idempotency import Idempotency
from service.storage.keys import Grant
from service.storage.paging import Paging

T = TypeVar("T")

MAX_SEQ = 2**31 - 1
_JSON = (b"content-type", b"application/json")


class ApiRequest(Request):
    """A request with its authenticated caller, the services, and a body that was read within the limits."""

    _raw = b""
    _parsed: Any = None

    @property
    def services(self) -> Services:
        return cast(Services, self.scope["state"]["services"])

    @property
    def grant(self) -> Grant:
        return cast(Grant, self.scope["grant"])

    @property
    def caller(self) -> Caller:
        return self.grant.caller

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        return self._parsed

    async def own_session(self, session_id: str) -> Session:
        """The session with this id, if it is the caller's. Another tenant's is not found."""
        return await self.services.sessions.get(self.caller.tenant, session_id)

    def idempotency(self, scope: str) -> Idempotency | None:
        """The request's Idempotency-Key. One key names one request within `scope`, and `stream` is no part of it."""
        key = self.headers.get("idempotency-key")
        if key is None:
            return None
        if not 0 < len(key) <= 255 or not key.isprintable():
            raise InvalidRequest("Idempotency-Key must be 1 to 255 printable characters.")
        body = {name: value for name, value in (self._parsed or {}).items() if name not in ("stream", "stream_options")}
        fingerprint = hashlib.sha256(orjson.dumps((self.scope["path"], body), option=orjson.OPT_SORT_KEYS))
        return Idempotency(self.caller.tenant, scope, key, fingerprint.hexdigest())

    async def read_json(self) -> None:
        """Read and parse the body, within its limits."""
        settings = self.services.settings
        _check_size(int(self.headers.get("content-length") or 0), settings.max_body_bytes)
        parts, size = [], 0
        async for part in self.stream():
            parts.append(part)
            size += len(part)
            _check_size(size, settings.max_body_bytes)
        self._raw = b"".join(parts).removeprefix(codecs.BOM_UTF8)
        self._parsed = await offload_if_large(size // 10, lambda: _parse(self._raw, settings.max_nesting))


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"The request body is larger than {limit} bytes (LONGTALK_MAX_BODY_BYTES).")


def _parse(raw: bytes, max_nesting: int) -> Any:
    try:
        value = loads(raw) if raw else None
    except orjson.JSONDecodeError as error:
        raise InvalidRequest(f"The request body is not valid JSON: {error}.", code="invalid_json") from None
    if raw.count(b"{") + raw.count(b"[") > max_nesting and nests_deeper(value, max_nesting):
        raise InvalidRequest(f"The request body nests deeper than {max_nesting} levels.", code="nested_too_deep")
    return value


def session_id_of(given: str) -> str:
    """The session id for a session's or a conversation's id. The two differ only in their prefix."""
    return "sess_" + given.removeprefix("conv_") if given.startswith("conv_") else given


class Route(APIRoute):
    """A route whose handler gets an `ApiRequest`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, has_body = super().get_route_handler(), self.body_field is not None

        async def handler(plain: Request) -> Response:
            if has_body:  # It is JSON whatever its Content-Type says, since `curl -d` says something else.
                plain.scope["headers"] = [_JSON, *plain.scope["headers"]]
            request = ApiRequest(plain.scope, plain.receive)
            if session_id := request.path_params.get("session_id"):
                request.path_params["session_id"] = session_id_of(session_id)
            if has_body:
                await request.read_json()
            return await handle(request)

        return handler


class ErrorDetail(BaseModel):
    message: str
    type: str
    code: str
    param: str | None


class ErrorOut(BaseModel):
    error: ErrorDetail


def make_router(tag: str, prefix: str = "") -> APIRouter:
    failures: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": ErrorOut, "description": "The request was refused, and nothing was stored."},
        "5XX": {"model": ErrorOut, "description": "The provider, the database or the configuration failed."},
    }
    return APIRouter(prefix=prefix, tags=[tag], route_class=Route, responses=failures)


class Page(BaseModel, Generic[T]):
    object: Literal["list"]
    data: list[T]
    has_more: bool
    first_id: str | None
    last_id: str | None


def paged(order: Literal["asc", "desc"], limit: int = 20) -> Any:
    """The dependency that reads `limit`, `after` and `order`, with these defaults."""

    async def paging(
        limit: Annotated[int, Query(ge=1, le=1000)] = limit,
        after: Annotated[Name | None, Query(description="The `last_id` of the page before.")] = None,
        order: Literal["asc", "desc"] = order,
    ) -> Paging:
        return Paging(limit, after, order)

    return Depends(paging)


NewestFirst = Annotated[Paging, paged("desc")]
OldestFirst = Annotated[Paging, paged("asc", 100)]


def page_of(items: Sequence[dict[str, Any]], paging: Paging, **more: Any) -> Json:
    """A page of a list. `items` holds one more than the limit if more follow."""
    data = items[: paging.limit]
    ends = {"first_id": data[0]["id"] if data else None, "last_id": data[-1]["id"] if data else None}
    return Json({"object": "list", "data": data, "has_more": len(items) > paging.limit, **ends, **more})


def numeric_cursor(paging: Paging) -> int | None:
    if paging.after is None:
        return None
    if not (paging.after.isascii() and paging.after.isdigit() and int(paging.after) <= MAX_SEQ):
        raise InvalidRequest("`after` must be the `last_id` of a page of this list.", param="after")
    return int(paging.after)
