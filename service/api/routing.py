"""What every route shares: its request, its body's limits, paging, and the documented errors."""

import asyncio
import codecs
import hashlib
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from functools import partial
from inspect import iscoroutinefunction
from typing import Annotated, Any, Generic, Literal, TypeVar, cast, get_type_hints

import orjson
from fastapi import APIRouter, Depends, Query, Request, Response, params
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from pydantic import BaseModel, TypeAdapter
from starlette.types import Receive, Scope, Send

from service.api import permissions
from service.api.inputs import body_parts, check_query, parse_body, validate_body
from service.api.json_response import Json
from service.conversation.errors import InvalidRequest
from service.conversation.sessions import MAX_SEQ, Caller, Session
from service.conversation.shapes import Name
from service.services import Services
from service.storage.idempotency import Idempotency
from service.storage.keys import Grant, UserGrant
from service.storage.paging import Paging
from service.storage.sessions import no_session
from service.streams.running import RunningTurns

T = TypeVar("T")

_DELIVERY_FIELDS = ("stream", "stream_options", "detach")
_JSON = (b"content-type", b"application/json")
_INLINE_JSON_BYTES = 100_000
"""At most about ten milliseconds of parsing and validation. A larger body goes to a thread."""


class ApiRequest(Request):
    """A request with its authenticated caller, the services, and a body that was read within the limits."""

    _raw = b""
    validated: BaseModel | None = None
    parsed: Any = None
    """The body as plain JSON values."""

    @property
    def services(self) -> Services:
        return cast(Services, self.scope["state"]["services"])

    @property
    def running(self) -> RunningTurns:
        return cast(RunningTurns, self.scope["state"]["running"])

    @property
    def grant(self) -> Grant:
        return cast(Grant, self.scope["grant"])

    @property
    def caller(self) -> Caller:
        return self.grant.caller

    @property
    def user_grant(self) -> UserGrant | None:
        """None for a key."""
        return self.grant.user

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        """What FastAPI validates. It takes a model that is already validated as it is."""
        return self.validated or self.parsed

    async def offload(self, work: Callable[[], T]) -> T:
        """Run `work`, whose cost grows with the body, in a thread if the body is large."""
        return work() if len(self._raw) <= _INLINE_JSON_BYTES else await asyncio.to_thread(work)

    async def own_session(self, session_id: str) -> Session:
        """The session with this id, if it is the caller's. Another tenant's or user's is not found."""
        session = await self.services.sessions.get(self.caller.tenant, session_id)
        if self.user_grant and session.user != self.user_grant.name:
            raise no_session(session_id)
        return session

    def own_user(self, named: str | None) -> str | None:
        """The end user that the request is about: a user token's own, or else the one named."""
        if self.user_grant and named is not None:
            permissions.check_user(self.user_grant, named)
        return self.user_grant.name if self.user_grant else named

    async def check_path_owner(self, user: UserGrant) -> None:
        """Hold a user token to its own user and sessions."""
        self.own_user(self.path_params.get("user"))
        if session_id := self.path_params.get("session_id"):
            # A session's user never changes once set, so a warm turn reads nothing for this.
            known, owner = self.scope["state"]["session_users"], (self.caller.tenant, user.name)
            if known.get(session_id) != owner:
                await self.own_session(session_id)
                known[session_id] = owner

    def idempotency(self, scope: str) -> Idempotency | None:
        """The request's Idempotency-Key. One key names one request within `scope`, and `stream` is no part of it."""
        key = self.headers.get("idempotency-key")
        if key is None:
            return None
        if not 0 < len(key) <= 255 or not key.isprintable():
            raise InvalidRequest("Idempotency-Key must be 1 to 255 printable characters.")
        body = {name: value for name, value in (self.parsed or {}).items() if name not in _DELIVERY_FIELDS}
        fingerprint = hashlib.sha256(orjson.dumps((self.scope["path"], body), option=orjson.OPT_SORT_KEYS))
        if self.user_grant:  # No key holds a line break, so one user cannot guess at or block another's.
            key = f"{self.user_grant.name}\n{key}"
        return Idempotency(self.caller.tenant, scope, key, fingerprint.hexdigest())

    async def read_json(self, shape: TypeAdapter[Any]) -> None:
        """Read and parse the body, within its limits. A large one is also validated, off the event loop."""
        settings = self.services.settings
        parts = body_parts(self, settings, from_token=bool(self.user_grant))
        raw = await self.scope["state"]["bodies"].read(parts, self.scope["until_answered"])
        self._raw = raw.removeprefix(codecs.BOM_UTF8)
        self.parsed = await self.offload(lambda: parse_body(self._raw, settings))
        if len(self._raw) > _INLINE_JSON_BYTES:
            self.validated = await self.offload(lambda: validate_body(shape, self.parsed))


def session_id_of(given: str) -> str:
    """The session id for a session's or a conversation's id. The two differ only in their prefix."""
    return "sess_" + given.removeprefix("conv_") if given.startswith("conv_") else given


class Route(APIRoute):
    """A route whose handler gets an `ApiRequest`."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A turn runs while its response is being sent, and needs its body until then.
        with ExitStack() as scope["until_answered"]:
            await super().handle(scope, receive, send)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        shape = TypeAdapter[Any](self.body_field.field_info.annotation or Any) if self.body_field else None
        query = [each.alias for each in get_flat_params(self.dependant) if isinstance(each.field_info, params.Query)]
        # OpenAI's clients add parameters of their own, such as Azure's `api-version`, and so do probes.
        checks_query = not str(self.tags[0]).startswith(("OpenAI", "Health"))
        extra = self.openapi_extra or {}
        query += [f"{each['name']}[KEY]" for each in extra.get("parameters", ()) if each.get("style") == "deepObject"]
        token_rule = extra.get(permissions.OPENAPI_KEY)

        takes_plain_values = _takes_plain_values(self.dependant)

        async def handler(plain: Request) -> Response:
            if shape:  # It is JSON whatever its Content-Type says, since `curl -d` says something else.
                plain.scope["headers"] = [_JSON, *plain.scope["headers"]]
            request = ApiRequest(plain.scope, plain.receive)
            if session_id := request.path_params.get("session_id"):
                request.path_params["session_id"] = session_id_of(session_id)
            if user := request.user_grant if "grant" in plain.scope else None:
                permissions.check_route(user, token_rule)
                await request.check_path_owner(user)
            if checks_query and plain.scope["query_string"]:
                check_query(request, query)
            if shape:
                await request.read_json(shape)
                if user and token_rule:
                    await request.offload(partial(permissions.check_body, user, token_rule, request.parsed))
                # FastAPI would make the same call, at the cost of a fifteenth of a `window` turn.
                if takes_plain_values and isinstance(request.parsed, dict):
                    body = request.validated or validate_body(shape, request.parsed)
                    return cast(Response, await self.endpoint(request=request, body=body, **request.path_params))
            return await handle(request)

        return handler


def _takes_plain_values(route: Dependant) -> bool:
    """Whether a handler takes only `request`, `body` and plain strings from its path, and makes its own response."""
    assert route.call
    taken = get_type_hints(route.call, include_extras=True)
    others = {name: taken[name] for name in taken.keys() - {"request", "body", "return"}}
    return (
        iscoroutinefunction(route.call)
        and {"request", "body"} <= taken.keys()
        and others == {each.name: str for each in route.path_params}
        and isinstance(made := taken["return"], type)
        and issubclass(made, Response)
    )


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
