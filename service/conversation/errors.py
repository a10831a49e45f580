"""The errors that Longtalk explains to a user. Messages name the cause, and never quote message text or keys."""


class LongtalkError(Exception):
    code = "error"

    def __init__(self, message: str, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.param = param


class InvalidRequest(LongtalkError):
    code = "invalid_request"


class OverBudget(InvalidRequest):
    """The parts that a prompt must hold do not fit its budget."""

    code = "context_length_exceeded"


class TooLarge(LongtalkError):
    code = "request_too_large"


class Unauthenticated(LongtalkError):
    code = "invalid_api_key"


class Forbidden(LongtalkError):
    code = "admin_key_required"


class NotFound(LongtalkError):
    code = "not_found"


class Conflict(LongtalkError):
    code = "conflict"


class RateLimited(LongtalkError):
    code = "rate_limit_exceeded"

    def __init__(self, message: str, *, retry_after: float, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after


class QuotaExceeded(RateLimited):
    """A key has no tokens left. This says nothing about the provider, or about any other key."""

    code = "quota_exceeded"


class Unavailable(LongtalkError):
    code = "service_unavailable"


class Misconfigured(LongtalkError):
    """A fault that only the operator can mend. The message names the setting."""

    code = "misconfigured"


class UpstreamFailed(LongtalkError):
    code = "upstream_error"


class UpstreamTimeout(UpstreamFailed):
    code = "upstream_timeout"


class UpstreamOverflow(OverBudget):
    """The provider found the prompt too long. The model has learnt from it, so a rebuilt prompt is smaller."""
