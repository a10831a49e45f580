"""Middleware that gives each request an id, and logs one line for it."""

import logging
import re
import secrets
import time
from contextvars import ContextVar

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.conversation.sessions import is_id

log = logging.getLogger("service.requests")

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_USABLE_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_PROBES = ("/healthz", "/readyz", "/metrics")
_CLIENT_LEFT = 499  # nginx's status for a request that the client closed


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        own_id = given if _USABLE_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"
        request_id.set(own_id)
        status, began = _CLIENT_LEFT, time.perf_counter()

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", own_id.encode())]
            await send(message)

        await self._app(scope, receive, send_with_id)
        if log.isEnabledFor(logging.INFO) and (status != 200 or scope["path"] not in _PROBES):
            log.info("request", extra=_log_fields(scope, status, time.perf_counter() - began))
        return None


def _log_fields(scope: Scope, status: int, seconds: float) -> dict[str, object]:
    """The log line's fields. The route's pattern stands for the path and query, which can hold a user's words."""
    session = scope.get("path_params", {}).get("session_id", "")
    return {
        "method": scope["method"],
        "route": getattr(scope.get("route"), "path", None),
        "status": status,
        "ms": round(seconds * 1000, 1),
        "tenant": scope["grant"].caller.tenant if "grant" in scope else None,
        "session": session if is_id(session) else None,
    }
