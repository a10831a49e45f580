"""Maps errors to HTTP statuses, headers and bodies."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from service.api.json_response import Json
from service.conversation import errors
from service.conversation.validation import explain_invalid

log = logging.getLogger(__name__)


class UpstreamLoop(errors.Misconfigured):
    """The configured provider is Longtalk itself."""

    code = "upstream_is_longtalk"


_STATUSES: dict[type, tuple[int, str]] = {
    errors.InvalidRequest: (400, "invalid_request_error"),
    errors.Unauthenticated: (401, "authentication_error"),
    errors.Forbidden: (403, "permission_error"),
    errors.NotFound: (404, "not_found_error"),
    errors.Conflict: (409, "conflict_error"),
    errors.TooLarge: (413, "invalid_request_error"),
    errors.RateLimited: (429, "rate_limit_error"),
    errors.LongtalkError: (500, "server_error"),
    errors.UpstreamFailed: (502, "upstream_error"),
    errors.Unavailable: (503, "server_error"),
    errors.Misconfigured: (503, "configuration_error"),
    errors.UpstreamTimeout: (504, "upstream_error"),
    UpstreamLoop: (508, "configuration_error"),
}
_FUTILE_TO_RETRY = frozenset(
    {"misconfigured", "upstream_is_longtalk", "seq_mismatch", "answer_erased", "quota_exceeded"}
    | {"upstream_key_refused", "upstream_billing", "upstream_account", "model_unavailable"}
)
_ROUTER_CODES = {404: "unknown_route", 405: "method_not_allowed"}


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status and body for any error, in OpenAI's shape."""
    if isinstance(error, HTTPException):
        code = _ROUTER_CODES.get(error.status_code, "invalid_request")
        return error.status_code, _body(errors.LongtalkError(error.detail, code=code), "invalid_request_error")
    if isinstance(error, RequestValidationError):
        error = invalid_request(error.errors(), skip=1)
    if not isinstance(error, errors.LongtalkError):
        log.error("A request failed unexpectedly.", exc_info=error)
        error = errors.LongtalkError("Longtalk failed unexpectedly; its log says why.", code="internal_error")
    status, kind = next(_STATUSES[base] for base in type(error).__mro__ if base in _STATUSES)
    return status, _body(error, kind)


def error_response(error: Exception) -> Json:
    status, body = describe(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if isinstance(error, errors.RateLimited):
        headers["retry-after"] = str(max(1, math.ceil(error.retry_after)))
    elif isinstance(error, errors.Unavailable):
        headers["retry-after"] = "1"
    elif isinstance(error, errors.Unauthenticated):
        headers["www-authenticate"] = "Bearer"
    if body["error"]["code"] in _FUTILE_TO_RETRY:
        headers["x-should-retry"] = "false"
    return Json(body, status, headers)


def invalid_request(faults: Sequence[Mapping[str, Any]], *, skip: int = 0) -> errors.InvalidRequest:
    """The error for what pydantic found wrong with a request."""
    param, message = explain_invalid(faults, skip=skip)
    return errors.InvalidRequest(message if param else f"The request body: {message}", param=param)


def _body(error: errors.LongtalkError, kind: str) -> dict[str, Any]:
    return {"error": {"message": error.message, "type": kind, "code": error.code, "param": error.param}}
