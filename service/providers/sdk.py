"""The openai package, set up for Longtalk. It is slow to import, so only a first call or warm-up imports this."""

from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx2
import openai

HOP_HEADER = "x-longtalk-hop"
_KEEP_ALIVE_SECONDS = 30

STATUS_ERROR = openai.APIStatusError
TRANSPORT_ERRORS = (openai.APIConnectionError, httpx2.RequestError, aiohttp.ClientError, TimeoutError)


class Client(openai.AsyncOpenAI):
    def __init__(self, base_url: str, key: str | None, *, is_openai: bool) -> None:
        local = urlsplit(base_url).hostname in ("localhost", "127.0.0.1", "::1")
        transport = openai.DefaultAioHttpClient(
            # aiohttp takes 0 for no limit. Longtalk's own limit on open streams bounds the connections.
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=_KEEP_ALIVE_SECONDS),
            follow_redirects=False,
            trust_env=not local,
        )
        super().__init__(
            base_url=base_url, api_key=key or "none", admin_api_key="", max_retries=0, http_client=transport
        )
        # The organisation, project and custom headers that the package finds in the environment are meant for OpenAI.
        plain = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "longtalk"}
        self._fixed_headers: dict[str, Any] = (super().default_headers if is_openai else plain) | {HOP_HEADER: "1"}

    @property
    def default_headers(self) -> dict[str, Any]:
        return self._fixed_headers


def root_cause(error: BaseException) -> BaseException:
    """The package reports every lost connection as a timeout, so the truth is further down."""
    while error.__cause__ and not isinstance(error, aiohttp.ClientError | TimeoutError):
        error = error.__cause__
    return error


def is_unreachable(cause: BaseException) -> bool:
    return isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)


def is_hang_up(cause: BaseException) -> bool:
    hang_ups = aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | aiohttp.ClientConnectionResetError
    return isinstance(cause, hang_ups) and not is_unreachable(cause)
