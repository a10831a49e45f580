"""The HTTP application: its routes, its middleware and its OpenAPI document."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.metadata import version
from typing import Any

from cachetools import LRUCache
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from service.api import (
    admin_cache,
    admin_jobs,
    admin_keys,
    admin_search,
    admin_sessions,
    admin_turns,
    admin_usage,
    health,
    messages,
    metrics,
    profiles,
    search,
    sessions,
    token_count,
    transcripts,
    turn_streams,
    turns,
    user_tokens,
)
from service.api.auth import OPEN_PATHS, AuthMiddleware
from service.api.errors import error_response
from service.api.event_stream import OpenStreams
from service.api.json_response import Json
from service.api.openai import chat_completions, embeddings, models
from service.api.openai.responses import conversations
from service.api.openai.responses import routes as responses
from service.api.permissions import OPENAPI_KEY
from service.api.request_log import RequestLog
from service.concurrency.body_budget import BodyBudget
from service.services import Services
from service.streams.running import open_running_turns

_REMEMBERED_OWNERS = 10_000
"""Sessions whose user is kept in memory, at about 400 bytes each, so that a token's turn need not read it."""

# Routes are matched in this order, so the busiest come first.
_ROUTES = (
    turns,
    chat_completions,
    responses,
    conversations,
    profiles,  # Before `sessions`, whose route that erases a user takes any path below /users/.
    turn_streams,
    sessions,
    messages,
    embeddings,
    models,
    search,
    token_count,
    transcripts,
    user_tokens,
    admin_search,
    admin_sessions,
    admin_turns,
    admin_usage,
    admin_jobs,
    admin_keys,
    admin_cache,
    health,
    metrics,
)


def _with_security(document: dict[str, Any]) -> dict[str, Any]:
    """The OpenAPI document with the bearer schemes, which FastAPI cannot see in the middleware."""
    document["components"]["securitySchemes"] = {
        name: {"type": "http", "scheme": "bearer"} for name in ("key", "user_token")
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            schemes = () if path in OPEN_PATHS else ("key", "user_token") if OPENAPI_KEY in operation else ("key",)
            operation["security"] = [{name: []} for name in schemes]
    return document


def make_application(
    open_services: Callable[[], AbstractAsyncContextManager[Services]],
    *,
    tracing: bool = False,
    cors_origins: Sequence[str] = (),
) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        async with (
            open_services() as services,
            open_running_turns(services.settings, services.redis, services.turns.leases) as running,
        ):
            yield {
                "services": services,
                "running": running,
                "session_users": LRUCache(_REMEMBERED_OWNERS),
                "bodies": BodyBudget(services.settings),
                "streams": OpenStreams(services.settings.max_streams),
            }

    application = FastAPIOffline(
        static_url="/docs/assets",
        # Swagger UI would send the document's address to a validator on the web.
        swagger_ui_parameters={"validatorUrl": None},
        title="Longtalk",
        version=version("longtalk"),
        summary="Post the new turn; Longtalk builds the best prompt that fits the budget.",
        lifespan=lifespan,
        exception_handlers={HTTPException: _handle_error, RequestValidationError: _handle_error},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # Its logs of failed validation would quote message text.
        telemetry={
            "tracing": tracing,
            "auto_configure": tracing,
            "logs": False,
            "metrics": False,
            "operation_spans": False,
        },
    )
    describe_routes = application.openapi
    application.openapi = lambda: _with_security(describe_routes())  # type: ignore[method-assign]
    application.add_middleware(AuthMiddleware)
    if cors_origins:
        # Outside authentication: a preflight has no key, and a page must be able to read a 401.
        application.add_middleware(
            CORSMiddleware,
            allow_origins=cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
            max_age=7200,  # Seconds: the longest that Chromium keeps a preflight's answer.
        )
    application.add_middleware(RequestLog)
    for module in _ROUTES:
        application.include_router(module.router)
    return application


async def _handle_error(_: Request, error: Exception) -> Json:
    return error_response(error)
