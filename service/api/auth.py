"""Authentication middleware. Every path needs a key unless it is listed here, so no new route is left open."""

import re
from dataclasses import replace

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api.errors import UpstreamLoop, error_response
from service.conversation.errors import Forbidden, InvalidRequest, Unauthenticated
from service.conversation.sessions import Caller
from service.conversation.shapes import TENANT_PATTERN
from service.services import Services
from service.storage.user_tokens import TOKEN_PREFIX
from service.usage.payer import charge_to

OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/redoc", "/openapi.json", "/console"})
OPEN_PREFIXES = ("/console/", "/docs/assets/")
TENANT_PREFIX = "/v1/"


class AuthMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            if path not in OPEN_PATHS and not path.startswith(OPEN_PREFIXES):
                await _authenticate(scope, path)
            await self._app(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            await error_response(error)(scope, receive, send)
            # A frame that names its own error is a cycle, which would keep a large body until the collector runs.
            error.__traceback__ = None
        return None


async def _authenticate(scope: Scope, path: str) -> None:
    services: Services = scope["state"]["services"]
    headers = Headers(scope=scope)
    if "x-longtalk-hop" in headers:
        raise UpstreamLoop("OPENAI_BASE_URL points at Longtalk itself. Set it to the model's provider.")
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Unauthenticated("Send your Longtalk key in the header `Authorization: Bearer KEY`.")
    secret = secret.strip()
    grant = await (services.user_tokens if secret.startswith(TOKEN_PREFIX) else services.keys).check(secret)
    tenant = headers.get("x-longtalk-tenant", grant.caller.tenant)
    if grant.caller.is_admin and not grant.user:
        if not re.fullmatch(TENANT_PATTERN, tenant):
            raise InvalidRequest("X-Longtalk-Tenant must be a tenant's name.")
        grant = replace(grant, caller=Caller(tenant))
    elif not path.startswith(TENANT_PREFIX) or tenant != grant.caller.tenant:
        raise Forbidden("This needs the admin key.")
    if grant.requests_per_minute or grant.user:
        await services.allowances.count_request(grant)
    scope["grant"] = grant
    charge_to(grant.caller.key_id)
