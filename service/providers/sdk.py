"""The openai package, set up for Longtalk. It is slow to import, so only a first call or warm-up imports this."""

import time
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx2
import openai

HOP_HEADER = "x-longtalk-hop"
_KEEP_ALIVE_SECONDS = 30
# A kept connection that the provider has closed fails within a round trip. A later failure may have been billed.
_STALE_SECONDS = 0.5

STATUS_ERROR = openai.APIStatusError
TRANSPORT_ERRORS = (openai.APIConnectionError, httpx2.RequestError, aiohttp.ClientError, TimeoutError)


class Client(openai.AsyncOpenAI):
    def __init__(self, base_url: str, key: str | None, connect_seconds: float, is_openai: bool) -> None:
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
        self._connect_seconds = connect_seconds
        self._urls: dict[str, httpx2.URL] = {}
        self._has_answered = False

    async def open(self, path: str, payload: bytes | None, silence: float | None) -> httpx2.Response:
        """POST a payload, or GET without one. The caller reads and closes the response."""
        send: Any = self.get if payload is None else partial(self.post, content=payload)
        options = {"timeout": httpx2.Timeout(None, connect=self._connect_seconds, read=silence)}
        may_be_stale, started = self._has_answered, time.monotonic()
        while True:
            try:
                response: httpx2.Response = await send(path, cast_to=httpx2.Response, options=options, stream=True)
            except openai.APIConnectionError as error:
                if not (may_be_stale and time.monotonic() - started < _STALE_SECONDS and _is_hang_up(error)):
                    raise
                may_be_stale = False
            else:
                self._has_answered = True
                return response

    def _prepare_url(self, url: str) -> httpx2.URL:
        # Parsing the same few addresses anew would be a tenth of a call's cost.
        if url not in self._urls:
            self._urls[url] = super()._prepare_url(url)
        return self._urls[url]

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


def _is_hang_up(error: BaseException) -> bool:
    cause = root_cause(error)
    hang_ups = aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | aiohttp.ClientConnectionResetError
    return isinstance(cause, hang_ups) and not is_unreachable(cause)
